"""How far a run has come, by steps or by the clock, and the learning rate and the size of crops at that point."""

import math
import statistics
import time
from dataclasses import dataclass

from skyspot.inference.plan import SIDE_STEP_PX
from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import Length

WARMUP_STEPS = 30
LONGEST_WARMUP = 0.1
FLAT_SHARE = 0.3
FULL_SIZE_AT = 0.7
SMALLEST_SHRUNK_PX = 128  # below this, a step is hardly quicker


@dataclass
class Clock:
    """Times a run across resumes.

    Attributes:
        started: `time.monotonic()` when this command began.
        earlier_s: Time taken by the commands before this one.
        setup_s: Time that passed before the run's first step.
        reserve_s: Time set aside for validating and exporting at the end.
    """

    length: Length
    started: float
    earlier_s: float = 0.0
    setup_s: float = 0.0
    reserve_s: float = 0.0

    @property
    def elapsed_s(self) -> float:
        return self.earlier_s + time.monotonic() - self.started

    @property
    def limit_s(self) -> float:
        return math.inf if self.length.minutes is None else 60 * self.length.minutes

    @property
    def left_s(self) -> float:
        return self.limit_s - self.elapsed_s

    @property
    def training_s(self) -> float:
        """The part of the limit that is for training."""
        return self.limit_s - self.reserve_s - self.setup_s

    def lift_limit(self) -> None:
        self.length = self.length.model_copy(update={"minutes": None})

    def fraction(self, step: int) -> float:
        """The share of the training that is done, by whichever limit is nearer."""
        by_steps = step / self.length.steps if self.length.steps else 0.0
        by_time = (self.elapsed_s - self.setup_s) / self.training_s if self.training_s > 0 else 1.0
        return min(max(by_steps, by_time), 1.0)


def rate_share(recipe: Recipe, step: int, fraction: float, steps_per_epoch: float) -> float:
    """The learning rate as a share of the recipe's, at `step` (from 0), with `fraction` of the run done."""
    warmup_steps = WARMUP_STEPS if recipe.warmup_epochs is None else recipe.warmup_epochs * steps_per_epoch
    warmth = min(max((step + 1) / max(warmup_steps, 1), fraction / LONGEST_WARMUP), 1.0)
    if recipe.schedule == "cosine":
        height = (1 + math.cos(math.pi * fraction)) / 2
    else:
        height = min((1 - fraction) / (1 - FLAT_SHARE), 1.0)
    return warmth * (recipe.final_rate + (1 - recipe.final_rate) * height)


def shrunk_side_px(recipe: Recipe, fraction: float) -> int:
    """The side that crops are shrunk to. Early steps learn coarse features, which need fewer pixels."""
    assert recipe.crop_px and recipe.first_size, "the recipe must be resolved"
    share = 1 - (1 - recipe.first_size) * max(1 - fraction / FULL_SIZE_AT, 0)
    side_px = SIDE_STEP_PX * round(share * recipe.crop_px / SIDE_STEP_PX)
    return min(max(side_px, SMALLEST_SHRUNK_PX), recipe.crop_px)


def mean_size(recipe: Recipe) -> float:
    """The crops' mean side over a run, as a share of the whole. A step's time follows it roughly."""
    assert recipe.crop_px, "the recipe must be resolved"
    return statistics.fmean(shrunk_side_px(recipe, percent / 100) for percent in range(100)) / recipe.crop_px
