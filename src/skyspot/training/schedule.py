"""How far a run has come, by steps or by the clock, and the learning rate at that point."""

import math
import time
from dataclasses import dataclass

from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import Length

WARMUP_STEPS = 30
LONGEST_WARMUP = 0.1
FLAT_SHARE = 0.3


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
