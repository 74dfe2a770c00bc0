"""What network to build and how to score its mistakes: flat switches, and the named presets."""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from skyspot.errors import SkyspotError
from skyspot.spec import built_in
from skyspot.spec.overrides import with_overrides

YOLO_BACKBONES = ("yolov7", "yolov7-tiny")
STRIDES_PX = (4, 8, 16, 32)
ANCHORS_PER_LEVEL = 3

Anchors = tuple[tuple[PositiveFloat, PositiveFloat], ...]
Gain = Annotated[float, Field(ge=0)]

# YOLOv7's anchors by stride. It has no stride-4 level: that row halves the next one.
_YOLOV7_ANCHORS: dict[int, Anchors] = {
    4: ((6, 8), (9.5, 18), (20, 14)),
    8: ((12, 16), (19, 36), (40, 28)),
    16: ((36, 75), (76, 55), (72, 146)),
    32: ((142, 110), (192, 243), (459, 401)),
}
_TINY_ANCHORS: dict[int, Anchors] = {
    4: ((5, 6.5), (8, 15), (16.5, 11.5)),
    8: ((10, 13), (16, 30), (33, 23)),
    16: ((30, 61), (62, 45), (59, 119)),
    32: ((116, 90), (156, 198), (373, 326)),
}


class Gains(NamedTuple):
    box: float
    objectness: float
    classes: float


class Architecture(BaseModel):
    """Holds no weights and needs no torch. docs/models.md describes every field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str = "resnet18.tv_in1k"  # "yolov7", "yolov7-tiny" or a timm name
    short_last_stage: bool = False  # a ResNet keeps only its first block at stride 32
    frozen_stages: int = Field(default=2, ge=0, le=5)  # pretrained layers down to stride 2 ** frozen_stages
    strides_px: tuple[int, ...] = (8, 16, 32)  # one output map for each; the backbone ends at the last
    activation: Literal["relu", "leaky-relu", "silu", "mish"] = "relu"
    sfc: bool = False

    neck: Literal["top-down", "yolov7", "yolov7-tiny"] = "top-down"
    neck_width: int = Field(default=128, ge=16, le=1024, multiple_of=16)  # at stride 8
    skip_connections: bool = False

    head: Literal["shared", "light", "coupled", "decoupled"] = "light"
    auxiliary: bool = False
    oriented: bool = False  # boxes at any angle

    # Names from `skyspot.nn.blocks.BLOCKS`.
    shallow_block: str = "conv"  # ends the ELAN chains of C2 and C3
    deep_block: str = "conv"  # ends those of C4 and C5
    neck_block: str = "conv"  # ends each merge of the neck
    head_block: str = "none"  # starts the head

    cot_kernel: Literal[3, 5, 7] = 3
    cot_form: Literal["local", "global"] = "local"
    global_residual: bool = False
    local_fusion: bool = False

    loss: Literal["quality-focal", "yolov7", "zhao"] = "quality-focal"  # the last two bring anchors and objectness
    box_loss: Literal["giou", "ciou", "mpdiou"] = "giou"
    ota: bool = True
    anchors: Anchors | None = None  # (width, height) in working pixels, three a level, finest level first
    box_gain: Gain | None = None
    objectness_gain: Gain | None = None
    class_gain: Gain | None = None

    @property
    def has_timm_backbone(self) -> bool:
        """Whether there are ImageNet weights to start from."""
        return self.backbone not in YOLO_BACKBONES

    @property
    def anchored(self) -> bool:
        return self.loss != "quality-focal"

    @property
    def box_fields(self) -> int:
        """How many numbers describe a decoded box: x1, y1, x2, y2, or a rectangle's center, sides and angle."""
        return 5 if self.oriented else 4

    @property
    def anchors_px(self) -> Anchors:
        """The anchors in use: those given, or else YOLOv7's. Empty for an anchor-free network."""
        if not self.anchored:
            return ()
        defaults = _TINY_ANCHORS if self.neck == "yolov7-tiny" else _YOLOV7_ANCHORS
        return self.anchors or tuple(anchor for stride in self.strides_px for anchor in defaults[stride])

    @property
    def gains(self) -> Gains:
        """The weights of the loss's terms: those given, or else the ones published with that loss."""
        published = {
            "quality-focal": Gains(2.0, 0.0, 1.0),
            "yolov7": Gains(0.05, 1.0, 0.5) if self.neck == "yolov7-tiny" else Gains(0.05, 0.7, 0.3),
            "zhao": Gains(0.2, 0.05, 0.1),
        }[self.loss]
        given = (self.box_gain, self.objectness_gain, self.class_gain)
        return Gains(*(default if gain is None else gain for gain, default in zip(given, published, strict=True)))

    @property
    def uses_cot(self) -> bool:
        return "cot" in (self.shallow_block, self.deep_block, self.neck_block, self.head_block)

    @property
    def depends_on_tile_size(self) -> bool:
        """CoT's global form takes a softmax over the whole map, so it should run at the size that it trained at."""
        return self.cot_form == "global"

    def changed(self, settings: Mapping[str, object]) -> Self:
        """A copy with some fields replaced. Settings that make no sense raise `SkyspotError`."""
        return with_overrides(self, settings)

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        levels = len(self.strides_px)
        if not levels or self.strides_px not in (STRIDES_PX[start : start + levels] for start in range(4)):
            raise ValueError(f"strides_px is {list(self.strides_px)}; give consecutive values of {list(STRIDES_PX)}.")
        if self.anchors is not None and len(self.anchors) != ANCHORS_PER_LEVEL * levels:
            raise ValueError(
                f"anchors has {len(self.anchors)} pairs, but strides_px needs {ANCHORS_PER_LEVEL * levels}: "
                f"give {ANCHORS_PER_LEVEL} (width, height) pairs for each stride."
            )
        if self.skip_connections and levels == 1:
            raise ValueError("skip_connections feed the merges between levels; give strides_px two levels or more.")
        return self

    @model_validator(mode="after")
    def _check_orientation(self) -> Self:
        if self.oriented and self.anchored:
            raise ValueError(
                f"--oriented is for skyspot-s and skyspot-m. The papers' networks (loss={self.loss}) give upright "
                "boxes only, as published. Choose --model skyspot-s, or leave out --oriented."
            )
        return self

    @model_validator(mode="after")
    def _check_switches_have_effect(self) -> Self:
        requirements = (
            (
                ("sfc", "shallow_block", "deep_block"),
                not self.has_timm_backbone,
                f"changes YOLOv7's backbone, not {self.backbone}. Set backbone=yolov7 or backbone=yolov7-tiny",
            ),
            (
                ("cot_kernel", "cot_form", "global_residual", "local_fusion"),
                self.uses_cot,
                "changes CoT blocks, and this network has none. Set head_block=cot as well",
            ),
            (
                ("ota", "anchors", "objectness_gain"),
                self.anchored,
                "is for networks with anchors, and loss=quality-focal has none. Set loss=yolov7 as well",
            ),
        )
        for switches, met, complaint in requirements:
            for switch in switches:
                if not met and getattr(self, switch) != type(self).model_fields[switch].default:
                    raise ValueError(f"{switch} {complaint}, or leave {switch} alone.")
        return self


# Zhao et al. (2024), in the order of their Table 8, and Mish. Their Eq. 5 is `loss=zhao`, which no ablation uses.
ZHAO_CHANGES = {
    "sfc": True,
    "shallow_block": "cta",
    "deep_block": "cot",
    "box_loss": "mpdiou",
    "skip_connections": True,
    "auxiliary": True,
    "activation": "mish",
}
# Min et al. (2023), in the order of their Table 5.
MIN_CHANGES = {"head": "decoupled", "head_block": "cot", "global_residual": True, "local_fusion": True}

_YOLOV7 = Architecture(
    backbone="yolov7", neck="yolov7", head="coupled", activation="silu", loss="yolov7", box_loss="ciou"
)
_TINY = _YOLOV7.changed(
    {"backbone": "yolov7-tiny", "neck": "yolov7-tiny", "neck_width": 64, "activation": "leaky-relu"}
)

DEFAULT_ARCHITECTURE = "skyspot-s"
ARCHITECTURES: dict[str, Architecture] = {
    "skyspot-s": Architecture(short_last_stage=True, head="shared"),
    "skyspot-m": Architecture(backbone="resnet34.tv_in1k", short_last_stage=True, head="shared"),
    "yolov7": _YOLOV7,
    "yolov7-tiny": _TINY,
    "yolov7-improved": _YOLOV7.changed(ZHAO_CHANGES),
    "yolov7-tiny-improved": _TINY.changed(ZHAO_CHANGES),
    "yolo-dcti": _YOLOV7.changed(MIN_CHANGES),
    "yolo-dcti-tiny": _TINY.changed(MIN_CHANGES),
}


def find_architecture(name: str) -> Architecture:
    if name == built_in.NAME:
        raise SkyspotError(f"{name} is a trained model, not an architecture. To start from it, give --weights {name}.")
    if name not in ARCHITECTURES:
        raise SkyspotError(f"There is no architecture named {name}.\nChoose one of: {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]
