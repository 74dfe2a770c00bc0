"""The settings of one training run, with every choice made."""

from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, field_validator

from skyspot.spec.metadata import ModelInfo
from skyspot.spec.recipe import Recipe

WHERE_NOT_STORED = {
    "false_alarm_share": 0,
    "stretch": 0,
    "contrast": 0,
    "tint": 0,
    "mosaic_across": 2,
    "first_size": 1,
}
"""A run that was stored without one of these settings trained so, and goes on so."""


class FalseAlarm(NamedTuple):
    """Background in a training image that the network took for an object."""

    image: int
    box: tuple[float, ...]  # x1, y1, x2, y2 in working pixels
    weight: float  # how often to draw it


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

    @field_validator("recipe", mode="before")
    @classmethod
    def _complete(cls, recipe: Any) -> Any:
        return WHERE_NOT_STORED | recipe if isinstance(recipe, dict) else recipe
