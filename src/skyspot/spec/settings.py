"""The settings of one training run, with every choice made."""

from pydantic import BaseModel, ConfigDict

from skyspot.spec.metadata import ModelInfo
from skyspot.spec.recipe import Recipe


class Length(BaseModel):
    """A run ends at whichever limit comes first. Both count from its first start, across resumes."""

    model_config = ConfigDict(frozen=True)

    steps: int | None = None
    minutes: float | None = None


class RunSettings(BaseModel):
    model_config = ConfigDict(frozen=True)

    seed: int
    length: Length
    recipe: Recipe
    info: ModelInfo
    bands: tuple[int, ...] | None  # as the imagery was read
    gsd_m: float | None
    pretrained: bool  # the backbone started from ImageNet's weights, so its first stages stay frozen
