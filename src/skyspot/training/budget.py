"""How a run's time is shared between training, validation and the export."""

import logging
import math
from typing import NamedTuple

from skyspot.formats.dataset import Dataset
from skyspot.formats.options import ReadOptions
from skyspot.formats.splits import Splits
from skyspot.sampling.sampler import Sampler
from skyspot.training.schedule import Clock, mean_size
from skyspot.training.validation import TIMED_ONE_IN, Validator, ground_pixels, sample_ground

logger = logging.getLogger(__name__)

DETECTING_SPEEDUP = 3  # detection covers about this many times the pixels that training does in a second
READING_PIXELS_PER_S = 40e6  # the limit on a scan, however fast the device
ONE_VALIDATION_SHARE = 0.02  # of the run's time, at most; a short run validates twice
INTERIM_VALIDATION_SHARES = {"best": 0.015, "last": 0.006}  # for all those before the end, by the recipe's `keep`
MOST_INTERIM_VALIDATIONS = 50
WORTH_TIMING_A_PART_S = 4  # in a shorter validation, a part's time would be mostly that of warming up
TIMING_MARGIN = 1.2  # a machine's speed drifts, and an end that runs out of time ships no 8 bits
EXPORTS_TO_SHIP, EXPORTS_TO_QUANTIZE = 2, 5  # what those take, in units of one export's time on this machine
LEAST_FOR_INT8_S = 3  # a small validation leaves no margin for loading NNCF from a cold disk
LEAST_TRAINING_SHARE = 0.25
SPARE_S = 4  # for starting and leaving the program, and drawing the run's page


class Rehearsal(NamedTuple):
    export_s: float
    cpu_pixel_s: float = 0.0  # to run the export on one working pixel; measured where training says nothing of that
    opening_s: float = 0.0  # to make the runtime for a validation before the end


class Budget:
    """
    Attributes:
        validate: Scores the validation sample.
        validate_every: The share of the run between two validations.
        only_times_validation: The run is too short for validations before its end, so those only measure the time.
        export_s: How long an export takes.
    """

    def __init__(
        self,
        clock: Clock,
        sampler: Sampler,
        splits: Splits,
        options: ReadOptions,
        validation_share: float | None = None,
        processes: int = 1,
    ) -> None:
        self.clock, self.sampler, self.splits, self.recipe = clock, sampler, splits, sampler.recipe
        self.validate = Validator(sample_ground(splits.val, validation_share or 1), options)
        self.validate_every = 1.0
        self.only_times_validation = False
        self.export_s = self._cpu_pixel_s = self._opening_s = self._report_s = 0.0
        self._processes = processes
        # Scanned pixels per scene pixel.
        self._working_share = float(sampler.store.scales.prod(axis=1).mean()) * self.recipe.scan_zoom**2

    @property
    def reported(self) -> Dataset:
        """What the run's final scores are taken on."""
        if self.recipe.report_on == "test" and self.splits.test.target_count:
            return self.splits.test
        return self.splits.val if self.recipe.report_on else self.validate.dataset

    @property
    def left_for_int8_s(self) -> float:
        return self.clock.left_s - self._report_s - SPARE_S

    def note_rehearsal(self, rehearsal: Rehearsal) -> None:
        self.export_s, self._cpu_pixel_s, self._opening_s = rehearsal
        self.reserve()

    def plan(self, step_s: float, validation_share: float | None, done: float = 0.0) -> float:
        """Once a step's time is known: size the validation sample, unless its share is given. Returns that share.

        Args:
            done: The share of the run that earlier commands did.
        """
        sampler, length, val = self.sampler, self.clock.length, self.splits.val
        mean_step_s = step_s * mean_size(self.recipe)
        total_s = min(self.clock.limit_s, mean_step_s * (length.steps or math.inf))
        # One process validates, with no help from the others.
        working_pixel_s = step_s * self._processes / (sampler.batch_size * sampler.crop_px**2) / DETECTING_SPEEDUP

        def scoring_s(dataset: Dataset) -> float:
            return ground_pixels(dataset) * max(working_pixel_s * self._working_share, 1 / READING_PIXELS_PER_S)

        slowest_s = max(scoring_s(val), self._on_cpu_s(val))
        share = validation_share or min(ONE_VALIDATION_SHARE * total_s / slowest_s, 1.0)
        sample = sample_ground(val, share)
        self.validate = Validator(sample, self.validate.options, scoring_s(sample))
        self._report_s = 0.0 if self.reported is sample else scoring_s(self.reported)
        allowed_s = INTERIM_VALIDATION_SHARES[self.recipe.keep] * (1 - done) * total_s
        interim = min(allowed_s // (self._opening_s + self.validate.expected_s), MOST_INTERIM_VALIDATIONS)
        if length.minutes and not interim:
            interim = 1  # so that the time kept back for the end is measured, not guessed
            long = self.validate.expected_s > WORTH_TIMING_A_PART_S and len(sample.images) > 2 * TIMED_ONE_IN
            self.only_times_validation = long and self.recipe.keep == "last"
        self.validate_every = (1 - done) / (interim + 1)
        self.reserve()

        if self.clock.training_s < LEAST_TRAINING_SHARE * self.clock.limit_s:
            logger.warning(
                "Setting up and finishing take most of the time given, so little is learnt. Give more --minutes."
            )
        steps = min(length.steps or math.inf, max(self.clock.training_s / mean_step_s, 1))
        epochs = steps / sampler.steps_per_epoch
        logger.info(
            f"Training for about {total_s / 60:.1f} min: some {steps:,.0f} steps ({epochs:,.1f} epochs) of "
            f"{sampler.batch_size} crops of {sampler.crop_px} px, at scale {self.recipe.scale:.3g}."
        )
        if sample is not val:
            logger.info(
                f"To save time, validation uses a fixed sample: {sample.target_count:,} of the {val.target_count:,} "
                "objects. `skyspot evaluate` scores them all."
            )
        return share

    def reserve(self) -> None:
        """Keep back the time that the end of the run needs, by the latest validation's."""
        float_s = self.validate.expected_s
        end_s = TIMING_MARGIN * float_s + EXPORTS_TO_SHIP * self.export_s
        if self.recipe.keep == "best":  # the last weights are validated, and then the best
            end_s += self._opening_s + float_s
        if self.recipe.quantize:  # 8 bits are validated on the CPU, whatever trained them; their speed is their margin
            int8_s = max(float_s, self._on_cpu_s(self.validate.dataset), LEAST_FOR_INT8_S)
            end_s += EXPORTS_TO_QUANTIZE * self.export_s + int8_s
        self.clock.reserve_s = end_s + self._report_s + SPARE_S

    def _on_cpu_s(self, dataset: Dataset) -> float:
        return self._cpu_pixel_s * self._working_share * ground_pixels(dataset)
