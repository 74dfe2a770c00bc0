"""The one training loop."""

import json
import logging
import shutil
import statistics
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path

from skyspot.files import replacing
from skyspot.formats.dataset import Dataset
from skyspot.formats.options import ReadOptions
from skyspot.formats.splits import Splits
from skyspot.inference.openvino_runtime import OpenVinoRuntime
from skyspot.inference.runtime import Runtime
from skyspot.nn.export import export_onnx, restamp
from skyspot.nn.network import Network
from skyspot.nn.runtime import TorchRuntime
from skyspot.nn.weights import load_weights, save_weights
from skyspot.progress import Progress
from skyspot.sampling.sampler import Sampler
from skyspot.scoring.scenes import labelled_pixels
from skyspot.scoring.scores import Scores
from skyspot.spec import run_folder
from skyspot.training.checkpoint import RunRecord, remove_files, save_checkpoint, save_readable
from skyspot.training.finish import rehearse_export, try_int8
from skyspot.training.interrupt import deferred_interrupt
from skyspot.training.learner import Learner
from skyspot.training.schedule import Clock, rate_share
from skyspot.training.validation import Validator, sample_ground

logger = logging.getLogger(__name__)

HISTORY_ROWS = 50
CHECKPOINT_EVERY_S = 60
STEPS_TO_MEASURE = 8
DETECTING_SPEEDUP = 3  # detection covers at least this many times the pixels that training does in a second
ONE_VALIDATION_SHARE = 0.04  # of the run's time; the end needs two
INTERIM_VALIDATION_SHARE = 0.02
MOST_INTERIM_VALIDATIONS = 50
EXPORTS_TO_SHIP = 2
EXPORTS_TO_QUANTIZE = 4
SPARE_S = 3


class Run:
    def __init__(
        self,
        folder: Path,
        record: RunRecord,
        learner: Learner,
        sampler: Sampler,
        splits: Splits,
        options: ReadOptions,
        started: float,
    ) -> None:
        self.folder, self.record, self.learner, self.sampler = folder, record, learner, sampler
        self.recipe, self.info = record.settings.recipe, record.settings.info
        self.clock = Clock(record.settings.length, started, record.elapsed_s, record.setup_s)
        self.splits, self.options = splits, options
        self.validate = Validator(splits.val, options)
        self._is_new = learner.step == 0
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._export_s = self._report_s = 0.0
        self._validate_every = 1.0

    def complete(self, progress: Progress) -> None:
        """Train to the end, and ship the model. After Ctrl-C, ship it as it stands and raise `KeyboardInterrupt`."""
        with deferred_interrupt() as interrupted:
            if not self.record.finished:
                self._train(progress, interrupted.is_set)
            if interrupted.is_set():
                logger.warning("Stopped. Exporting the model as it stands; --resume goes on from here.")
            progress("Validating and exporting", self.clock.fraction(self.learner.step))
            self._ship(hurried=interrupted.is_set())
        if not self.record.finished:
            raise KeyboardInterrupt

    def _train(self, progress: Progress, interrupted: Callable[[], bool]) -> None:
        learner, clock = self.learner, self.clock
        if clock.length.minutes:
            self._export_s = rehearse_export(learner.average, self.info)
        if self._is_new:
            clock.setup_s = self.record.setup_s = clock.elapsed_s
        step_times: deque[float] = deque(maxlen=STEPS_TO_MEASURE)
        first_step, saved_s = learner.step, clock.elapsed_s
        fraction = logged = validated = clock.fraction(learner.step)

        while learner.step == 0 or learner.step % self.recipe.accumulate or (fraction < 1 and not interrupted()):
            began = time.monotonic()
            share = rate_share(self.recipe, learner.step, fraction, self.sampler.steps_per_epoch)
            for name, loss in learner.learn(self.sampler.batch(learner.step), share).items():
                self._losses[name].append(loss)
            step_times.append(time.monotonic() - began)
            if learner.step - first_step == STEPS_TO_MEASURE:
                self._plan_time(statistics.median(step_times))
            fraction = clock.fraction(learner.step)
            progress("Training", fraction)

            if fraction > 0.95 or learner.step % self.recipe.accumulate:
                continue
            if fraction >= validated + self._validate_every:
                self._checkpoint(self._validate_average())
                validated, logged, saved_s = fraction, fraction, clock.elapsed_s
            elif clock.elapsed_s >= saved_s + CHECKPOINT_EVERY_S:
                self._checkpoint()
                logged, saved_s = fraction, clock.elapsed_s
            elif fraction >= logged + 1 / HISTORY_ROWS:
                self._log()
                logged = fraction

        self.record.finished = fraction >= 1
        self._checkpoint(self._validate_average() if self.recipe.keep == "best" and self.record.finished else None)

    def _plan_time(self, step_s: float) -> None:
        """Once the speed is known: size the validation sample, and keep time back for the end."""
        clock, sampler, length = self.clock, self.sampler, self.clock.length
        total_s = min(clock.limit_s, step_s * length.steps if length.steps else clock.limit_s)
        seconds_per_scene_pixel = (
            step_s / (sampler.batch_size * sampler.crop_px**2) / DETECTING_SPEEDUP * sampler.store.scales.prod(1).mean()
        )

        def scoring_s(dataset: Dataset) -> float:
            return seconds_per_scene_pixel * sum(map(labelled_pixels, dataset.images))

        if self.record.validation_share is None:
            self.record.validation_share = min(ONE_VALIDATION_SHARE * total_s / scoring_s(self.splits.val), 1.0)
        sample = sample_ground(self.splits.val, self.record.validation_share)
        self.validate = Validator(sample, self.options, scoring_s(sample))
        self._report_s = scoring_s(self._reported()[1]) if self.recipe.report_on else 0.0
        interim = min(INTERIM_VALIDATION_SHARE * total_s // self.validate.expected_s, MOST_INTERIM_VALIDATIONS)
        self._validate_every = 1 / (interim + 1)
        self._reserve_time()

        steps = min(length.steps or float("inf"), total_s / step_s)
        logger.info(
            "Training for about %.1f minutes: some %s steps (%.0f epochs) of %d crops of %d px, at scale %.3g.",
            *(total_s / 60, f"{steps:,.0f}", steps / sampler.steps_per_epoch),
            *(sampler.batch_size, sampler.crop_px, self.info.input.scale),
        )
        if sample is not self.splits.val:
            logger.info(
                "To save time, validation uses a fixed sample: %s of the %s objects. `skyspot evaluate` scores them all.",
                *(f"{sample.target_count:,}", f"{self.splits.val.target_count:,}"),
            )

    def _reserve_time(self) -> None:
        validations = 1 + self.recipe.quantize + (self.recipe.keep == "best")
        exports = EXPORTS_TO_SHIP + EXPORTS_TO_QUANTIZE * self.recipe.quantize
        self.clock.reserve_s = (
            validations * self.validate.expected_s + exports * self._export_s + self._report_s + SPARE_S
        )

    def _validate_average(self) -> Scores:
        scores = self.validate(TorchRuntime(self.learner.average, self.learner.device), self.info)
        self._reserve_time()
        logger.info("Step %s: validation mAP50 %.1f.", f"{self.learner.step:,}", 100 * scores.map50)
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
            fitness = 0.1 * scores.map50 + 0.9 * (scores.map50 if scores.map is None else scores.map)
            keep_weights |= fitness >= record.best_fitness
            record.best_fitness = max(fitness, record.best_fitness)
        # An earlier run goes only now that there is something to put in its place; a stale export, likewise.
        remove_files(self.folder, run_folder.ALL_FILES if self._is_new else (run_folder.EXPORT, run_folder.SCORES))
        self._is_new = False
        save_checkpoint(self.folder, self.learner.state(), record)
        if keep_weights:
            save_weights(self.learner.average, self.info, self.folder / run_folder.WEIGHTS)

    def _ship(self, hurried: bool) -> None:
        """Export the kept weights, and give both files the threshold that suits the export, which `detect` runs."""
        network, info = self.learner.average, self.info
        if self.recipe.keep == "best" and (self.folder / run_folder.WEIGHTS).exists():
            network, info = load_weights(self.folder / run_folder.WEIGHTS)
        with replacing(self.folder / run_folder.EXPORT) as draft, tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "float.onnx")
            export_onnx(network, info, path)
            scores = self.validate(self._runtime(network, path), info)
            if self.recipe.quantize and not hurried:
                needed_s = self._report_s + SPARE_S
                path, scores = try_int8(
                    path, scores, info, self.sampler, self.validate, lambda: self.clock.left_s - needed_s
                )
            info = info.model_copy(update={"min_score": scores.best_score})
            restamp(path, info)
            shutil.copyfile(path, draft)
        save_weights(network, info, self.folder / run_folder.WEIGHTS)
        self._log(scores)
        save_readable(self.folder, self.record)

        split, dataset = "val", self.validate.dataset
        if self.recipe.report_on and not hurried:
            split, dataset = self._reported()
            if dataset is not self.validate.dataset:
                scores = Validator(dataset, self.options)(self._runtime(network, self.folder / run_folder.EXPORT), info)
        sampled = split == "val" and dataset is not self.splits.val
        with replacing(self.folder / run_folder.SCORES) as draft:
            report = {
                "steps": self.learner.step,
                "finished": self.record.finished,
                "split": split,
                "sampled": sampled,
                "on_tiles": bool(self.recipe.tile_px),
                **scores.to_json(),
            }
            draft.write_text(json.dumps(report, indent=2), encoding="utf-8")

    def _runtime(self, network: Network, export: Path) -> Runtime:
        device = self.learner.device
        return OpenVinoRuntime(export, cached=False) if device.type == "cpu" else TorchRuntime(network, device)

    def _reported(self) -> tuple[str, Dataset]:
        if self.recipe.report_on == "test":
            if self.splits.test.target_count:
                return "test", self.splits.test
            logger.warning("The recipe reports on the test part, but the data has none. Validation stands in.")
        return "val", self.splits.val
