"""How to train. The defaults suit most data; the files in `recipes/` hold particular experiments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from skyspot.spec.architecture import DEFAULT_ARCHITECTURE, Architecture, find_architecture
from skyspot.spec.overrides import read_toml, refuse_unknown, with_overrides

BUILT_IN = Path(__file__).with_name("recipes")

Share = Annotated[float, Field(ge=0, le=1)]
Amount = Annotated[float, Field(ge=0)]


class Recipe(BaseModel):
    """Every setting of a run except its network. None means "chosen from the data"."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # Data
    classes: tuple[str, ...] | None = None  # train on these alone
    tile_px: PositiveInt | None = None  # cut scenes into tiles, and score on tiles, as the papers do
    tile_overlap_px: Annotated[int, Field(ge=0)] = 0
    split: tuple[Share, Share, Share] = (0.8, 0.2, 0.0)  # train, validation, test, where a split has to be made
    resplit: bool = False  # make one even if the data set declares its own
    cache_mb: Amount = 2048  # decoded pixels kept in memory; the rest are read as needed

    # Crops
    scale: PositiveFloat | None = None  # working pixels per scene pixel
    fit_images: bool = False  # choose the scale at which a typical image fills one crop
    crop_px: Annotated[int, Field(ge=32, multiple_of=32)] | None = None
    first_size: Annotated[float, Field(gt=0, le=1)] | None = None  # crops are shrunk by this at first, and then grow
    batch: PositiveInt | None = None
    false_alarm_share: Share = 0.22  # crops of background that the network has taken for an object, at most
    object_share: Share = 0.9  # of the other crops, those drawn around an object; the rest fall anywhere
    class_balance: Share = 0.7  # a class is drawn in proportion to count ** (1 - class_balance)

    # Augmentation: see `skyspot.sampling`
    symmetries: Literal["all", "mirror", "none"] | None = None
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.35)
    stretch: Share = 0.1
    jitter: Share = 0.0
    rotation_deg: Annotated[float, Field(ge=0, le=180)] | None = None
    shear_deg: Annotated[float, Field(ge=0, le=30)] = 0.0
    shear_share: Share = 0.25
    brightness: Share = 0.3
    brightness_share: Share = 1.0
    contrast: Share = 0.3
    hue: Share = 0.015
    saturation: Share = 0.6
    tint: Share = 0.075
    blur_share: Share = 0.0
    haze_share: Share = 0.0
    grey_share: Share = 0.0
    occlusion_share: Share = 0.0
    mosaic_share: Share = 0.95  # several times the objects in a step, which is what a short run lacks
    mosaic_across: Annotated[int, Field(ge=2, le=8)] | None = None  # pieces along each side
    mixup_share: Share = 0.0

    # Optimisation
    epochs: PositiveFloat | None = None
    optimizer: Literal["muon", "adamw", "adam", "sgd"] = "muon"
    rate: PositiveFloat = 0.004
    pretrained_rate: Share = 0.3  # an ImageNet backbone's share of the rate
    final_rate: Share = 0.02  # as a share of the rate
    schedule: Literal["flat-then-linear", "cosine"] = "flat-then-linear"
    warmup_epochs: Amount | None = None
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9  # Adam's first beta
    weight_decay: Amount = 0.05
    accumulate: PositiveInt = 1  # batches to one optimiser step
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0.99
    ema_ramp_steps: PositiveFloat = 200

    # Start and finish
    backbone_weights: str | None = None  # a local file of ImageNet weights, or "random"
    expects_weights: str | None = None  # what the experiment pre-trained on; a run without --weights says so
    refit_anchors: bool | None = None  # None: fit them unless they are set, or come with --weights
    keep: Literal["last", "best"] = "last"
    scan_zoom: Annotated[float, Field(ge=0.5, le=2)] = 1.0  # the model scans at this multiple of the training scale
    nms_iou: Share = 0.55
    quantize: bool = True
    most_int8_loss: Share = 0.005  # of validation mAP50; if 8 bits lose more, and mAP agrees, they are not shipped
    report_on: Literal["val", "test"] | None = None  # score all of this part at the end, not just a sample

    @model_validator(mode="after")
    def _check(self) -> Self:
        if abs(sum(self.split) - 1) > 1e-6 or not all(self.split[:2]):
            raise ValueError("split needs three shares that add up to 1, with some for training and for validation")
        if self.tile_px and self.tile_overlap_px >= self.tile_px:
            raise ValueError("tile_overlap_px must be less than tile_px")
        return self


def read_recipe(name: str | Path) -> dict[str, Any]:
    """A recipe file's settings, over those of the built-in recipe that it `extends`."""
    settings = read_toml(name, BUILT_IN, "recipe")
    base = settings.pop("extends", None)
    return settings if base is None else read_recipe(BUILT_IN / f"{base}.toml") | settings


def resolve(
    model: str | None, recipe: str | Path | None, overrides: Mapping[str, Any], start: Architecture | None = None
) -> tuple[Architecture, Recipe]:
    """Combine a preset, a recipe file and the user's own changes, each over the one before.

    Args:
        start: The architecture of the weights that training starts from, which serves where nothing names another.
            Its anchors are left out, since training decides whether they still fit.
    """
    settings = read_recipe(recipe) if recipe else {}
    named = settings.pop("model", None)
    named = model or named
    architecture = (
        start.changed({"anchors": None}) if start and not named else find_architecture(named or DEFAULT_ARCHITECTURE)
    )
    switches = Architecture.model_fields.keys()
    refuse_unknown([*settings, *overrides], [*switches, *Recipe.model_fields])
    if not architecture.anchored and "loss" not in settings | dict(overrides):
        settings.pop("anchors", None)  # a paper's recipe also serves an anchor-free network
    settings |= overrides
    return (
        with_overrides(architecture, {key: value for key, value in settings.items() if key in switches}),
        with_overrides(Recipe(), {key: value for key, value in settings.items() if key not in switches}),
    )
