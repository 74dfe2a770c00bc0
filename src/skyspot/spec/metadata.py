"""What a model knows about itself. The same JSON travels in its weights and in its export."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from skyspot.errors import SkyspotError
from skyspot.formats.trained_on import TrainedOn
from skyspot.imagery import InputProfile
from skyspot.spec.architecture import Architecture

FORMAT_VERSION = 1
METADATA_KEY = "skyspot"
"""Where a safetensors header or an ONNX file's properties hold the JSON."""
QUOTED_SIDE_PX = 640
"""The input that papers quote GFLOPs and latency for."""


class Size(NamedTuple):
    parameters: int  # as it trains
    parameters_fused: int  # as it detects
    gflops: float  # twice the multiply-adds of the fused network's convolutions and matrix products


class ObjectSizes(BaseModel):
    """Longer sides of the objects that a model trained on, in working pixels."""

    model_config = ConfigDict(frozen=True)

    smallest: float
    median: float
    p99: float
    largest: float


class ModelInfo(BaseModel):
    """All that detection needs besides the tensors."""

    model_config = ConfigDict(frozen=True)

    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    architecture: Architecture
    classes: tuple[str, ...] = Field(min_length=1)
    input: InputProfile
    object_sizes_px: ObjectSizes
    crop_px: int = Field(gt=0)
    trained_on: tuple[TrainedOn, ...] = ()
    min_score: float = Field(ge=0, le=1)  # where F1 was best in validation
    nms_iou: float = Field(ge=0, le=1)
    points: bool = False  # the labels were points, trained as boxes of one size
    any_way_up: bool = False  # it trained on crops that were turned upside down too
    precision: Literal["float32", "int8"] = "float32"
    size: Size | None = None  # so that it can be told without PyTorch

    @property
    def bands(self) -> int:
        return len(self.input.band_names)

    def zoomed(self, factor: float) -> Self:
        """The same model, scanning at `factor` times its working scale."""
        sizes_px = ObjectSizes(**{name: factor * size for name, size in self.object_sizes_px})
        profile = replace(self.input, scale=factor * self.input.scale)
        return self.model_copy(update={"input": profile, "object_sizes_px": sizes_px})


class _Version(BaseModel):
    """The one field that every format, however new, has."""

    format_version: int


def parse_info(text: str | bytes | None, path: Path) -> ModelInfo:
    """Read the JSON that was found under `METADATA_KEY` in the file at `path`; None if there was none."""
    if text is None:
        raise SkyspotError(
            f"{path} is not a skyspot model: it has no skyspot metadata, so its classes and input are unknown.\n"
            "Give a model that `skyspot train` or `skyspot export` wrote. "
            "In Python, `skyspot.scan` runs any other model."
        )
    try:
        version = _Version.model_validate_json(text).format_version
        if version > FORMAT_VERSION:
            raise SkyspotError(
                f"{path} has model format version {version}, but this skyspot reads up to version {FORMAT_VERSION}. "
                "Upgrade skyspot."
            )
        return ModelInfo.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "JSON"
        raise damaged_model(path, f"its metadata is wrong ({field}: {first['msg']})") from error


def damaged_model(path: Path, cause: str) -> SkyspotError:
    """The error for a model file that cannot be used."""
    return SkyspotError(
        f"{path} is damaged, or is not a skyspot model: {cause}.\n"
        "Copy it again from its source, or give a model that `skyspot train` or `skyspot export` wrote."
    )
