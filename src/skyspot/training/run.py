"""The one training loop."""

import logging
import statistics
import time
from collections import defaultdict
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.inference.finder import Finder
from skyspot.nn.runtime import TorchRuntime
from skyspot.nn.weights import load_weights, save_weights
from skyspot.progress import Progress
from skyspot.report.run_page import run_page
from skyspot.sampling.sampler import Sampler
from skyspot.scoring.scores import Scores
from skyspot.spec import run_folder
from skyspot.spec.settings import FalseAlarm
from skyspot.training.budget import Budget
from skyspot.training.checkpoint import RunRecord, remove_stale_files, save_checkpoint, save_readable, save_scores
from skyspot.training.false_alarms import SEARCH_AT, SEARCHED_SHARE, search_for_false_alarms
from skyspot.training.feed import Feed, open_feed
from skyspot.training.finish import rehearse_export, runtime_for, runtime_midway, ship
from skyspot.training.interrupt import deferred_interrupt
from skyspot.training.learner import Learner
from skyspot.training.schedule import mean_size, rate_share, shrunk_side_px
from skyspot.training.validation import Validator

logger = logging.getLogger(__name__)

HISTORY_ROWS = 50
CHECKPOINT_EVERY_S = 60
STEPS_TO_MEASURE, CUDA_STEPS_TO_MEASURE = 8, 32  # the first few on CUDA record their graphs
LAST_INTERIM_VALIDATION = 0.95  # past this share of the run, the final one is near enough


class Order(NamedTuple):
    """A step, as the first process tells all of them to take it."""

    rate_share: float
    side_px: int
    false_alarms: list[FalseAlarm] | None  # with the first step, and whenever they have changed

    def carry_out(self, learner: Learner, feed: Feed) -> dict[str, float]:
        if self.false_alarms is not None:
            feed.start(learner.step, self.false_alarms)
        return learner.learn(next(feed).shrunk_to(self.side_px), self.rate_share)


class Run:
    def __init__(self, folder: Path, record: RunRecord, learner: Learner, budget: Budget, overwrite: bool) -> None:
        self.folder, self.record, self.learner, self.budget = folder, record, learner, budget
        self.clock, self.sampler, self.team = budget.clock, budget.sampler, learner.team
        self.recipe = record.settings.recipe
        self.info = record.settings.info.zoomed(self.recipe.scan_zoom)  # as it is validated and shipped
        self._is_new, self._overwrite = learner.step == 0, overwrite
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._alarms_to_feed: list[FalseAlarm] | None = record.false_alarms

    def complete(self, progress: Progress) -> None:
        """Train to the end, and ship the model. After Ctrl-C, ship it as it stands and raise `KeyboardInterrupt`."""
        with deferred_interrupt() as interrupted:
            if self.record.finished:
                logger.info("The run has had its length. To train on, give other --minutes or more --epochs.")
                self.clock.lift_limit()
            else:
                with open_feed(self.sampler, self.team.place, self.team.device.type) as feed:
                    self._train(feed, progress, interrupted)
                self._close_training()
            progress("Validating and exporting", self.clock.fraction(self.learner.step))
            self._finish()
        if interrupted.is_set():
            raise KeyboardInterrupt
        self.team.gather(None)  # no more steps

    def _train(self, feed: Feed, progress: Progress, stop: Event) -> None:
        learner, clock, record, interrupted = self.learner, self.clock, self.record, stop.is_set
        self.budget.note_rehearsal(rehearse_export(learner.average, self.info, learner.device, self.recipe.quantize))
        if self._is_new:
            clock.setup_s = record.setup_s = clock.elapsed_s
        step_times: list[float] = []
        to_measure = CUDA_STEPS_TO_MEASURE if learner.device.type == "cuda" else STEPS_TO_MEASURE
        first = fraction = logged = validated = clock.fraction(learner.step)
        saved_s = clock.elapsed_s

        while not (learner.is_settled and (fraction == 1 or interrupted())):
            began, crop_px = time.monotonic(), self.sampler.crop_px
            # The budget needs the time of a whole step. A resumed run has to estimate that from shrunk ones.
            side_px = crop_px if learner.step < STEPS_TO_MEASURE else shrunk_side_px(self.recipe, fraction)
            self._step(feed, fraction, side_px, stop)
            if len(step_times) < to_measure:
                step_times.append((time.monotonic() - began) * crop_px / side_px)
                if len(step_times) == to_measure or clock.fraction(learner.step) == 1 or interrupted():
                    step_s = statistics.median(step_times)
                    record.validation_share = self.budget.plan(step_s, record.validation_share, done=first)
            fraction = clock.fraction(learner.step)
            progress("Training", fraction)

            if not learner.is_settled or fraction == 1 or interrupted():
                continue
            if self.recipe.false_alarm_share and any(record.searched_at < due <= fraction for due in SEARCH_AT):
                self._search(fraction)
            if validated + self.budget.validate_every <= fraction < LAST_INTERIM_VALIDATION:
                self._checkpoint(self._validate_midway())
                validated, logged, saved_s = fraction, fraction, clock.elapsed_s
            elif clock.elapsed_s >= saved_s + CHECKPOINT_EVERY_S:
                self._checkpoint()
                logged, saved_s = fraction, clock.elapsed_s
            elif fraction >= logged + 1 / HISTORY_ROWS:
                self._log()
                logged = fraction
        record.finished = fraction == 1

    def _step(self, feed: Feed, fraction: float, side_px: int, stop: Event) -> None:
        """This process's clock sets the rate for all. See `follow`."""
        share = rate_share(self.recipe, self.learner.step, fraction, self.sampler.steps_per_epoch)
        order, *interrupted = self.team.gather(Order(share, side_px, self._alarms_to_feed))
        self._alarms_to_feed = None
        if any(interrupted):
            stop.set()
        for name, loss in order.carry_out(self.learner, feed).items():
            self._losses[name].append(loss)

    def _search(self, fraction: float) -> None:
        learner, sampler, record = self.learner, self.sampler, self.record
        finder = Finder(TorchRuntime(learner.average, learner.device), self.info)
        # One process searches while the others wait, so its own share of the pixels is what counts.
        crops = learner.step / fraction * sampler.batch_size / self.team.place.size
        run_pixels = crops * (mean_size(self.recipe) * sampler.crop_px) ** 2
        rng = np.random.default_rng([learner.step, sampler.seed])
        alarms = search_for_false_alarms(finder, sampler.store, record.false_alarms, SEARCHED_SHARE * run_pixels, rng)
        record.false_alarms = self._alarms_to_feed = alarms
        record.searched_at = fraction

    def _close_training(self) -> None:
        if self.record.finished:
            self._checkpoint(self._validate_average() if self.recipe.keep == "best" else None)
        elif self._would_replace_a_run():  # Ctrl-C is what one presses on seeing that -o was wrong
            logger.warning("Stopped. The earlier run in %s is untouched.", self.folder)
            raise KeyboardInterrupt
        else:
            logger.warning("Stopped. Exporting the model as it stands; --resume goes on from here.")
            self._checkpoint()

    def _would_replace_a_run(self) -> bool:
        return self._is_new and any((self.folder / name).exists() for name in run_folder.ALL_FILES)

    def _validate_midway(self) -> Scores | None:
        if not self.budget.only_times_validation:
            return self._validate_average()
        self.budget.validate.time_on_part(
            runtime_midway(self.learner.average, self.info, self.learner.device), self.info
        )
        self.budget.reserve()
        return None

    def _validate_average(self) -> Scores:
        scores = self.budget.validate(runtime_midway(self.learner.average, self.info, self.learner.device), self.info)
        self.budget.reserve()
        logger.info(f"Step {self.learner.step:,}: validation mAP50 {100 * scores.map50:.1f}.")
        return scores

    def _log(self, scores: Scores | None = None) -> None:
        """Add a row to the history: mean losses since the last row, and any scores."""
        step, history = self.learner.step, self.record.history
        if not history or history[-1]["step"] != step:
            history.append({"step": step, "epoch": round(step / self.sampler.steps_per_epoch, 3)})
        history[-1]["seconds"] = round(self.clock.elapsed_s, 1)
        history[-1] |= {f"{name}_loss": round(statistics.fmean(values), 5) for name, values in self._losses.items()}
        self._losses.clear()
        if scores:
            history[-1] |= {"map50": scores.map50, "map": scores.map}

    def _checkpoint(self, scores: Scores | None = None) -> None:
        record = self.record
        self._log(scores)
        record.elapsed_s = self.clock.elapsed_s
        keep_weights = self.recipe.keep == "last" or record.best_fitness < 0
        if scores:
            self.info = self.info.model_copy(update={"min_score": scores.best_score})
            fitness = 0.1 * scores.map50 + 0.9 * (scores.map50 if scores.map is None else scores.map)  # YOLOv7's
            keep_weights |= fitness >= record.best_fitness
            record.best_fitness = max(fitness, record.best_fitness)
        if self._would_replace_a_run() and not self._overwrite:
            raise SkyspotError(
                f"Another run has been written to {self.folder} since this one began. Choose another name."
            )
        save_checkpoint(self.folder, self.learner.state(), record)
        remove_stale_files(self.folder, weights=self._is_new)
        self._is_new = False
        if keep_weights:
            save_weights(self.learner.average, self.info, self.folder / run_folder.WEIGHTS)

    def _finish(self) -> None:
        budget, device, finished = self.budget, self.learner.device, self.record.finished
        network, weights = self.learner.average, self.folder / run_folder.WEIGHTS
        if self.recipe.keep == "best" and weights.exists():
            network = load_weights(weights)[0]
        scores = ship(network, self.info, self.folder, device, budget, int8=self.recipe.quantize and finished)
        self._log(scores)
        save_readable(self.folder, self.record)

        dataset = budget.reported if finished else budget.validate.dataset
        if dataset is not budget.validate.dataset:
            runtime = runtime_for(network, self.folder / run_folder.EXPORT, device)
            scores = Validator(dataset, budget.validate.options)(runtime, self.info)
        split = "test" if dataset is budget.splits.test else "val"
        sampled = split == "val" and dataset is not budget.splits.val
        facts = {"steps": self.learner.step, "finished": finished, "split": split, "sampled": sampled}
        save_scores(self.folder, {**facts, "on_tiles": bool(self.recipe.tile_px), **scores.to_json()})
        run_page(self.folder).save(self.folder / run_folder.PAGE, overwrite=True)


def follow(learner: Learner, sampler: Sampler) -> None:
    """In every process but the first: take the steps that its `Run` orders, until that has written the run."""
    team = learner.team
    with deferred_interrupt() as interrupted, open_feed(sampler, team.place, team.device.type) as feed:
        while order := team.gather(interrupted.is_set())[0]:
            order.carry_out(learner, feed)
