"""The end of a run: the export, in 8 bits where validation allows, and the threshold that suits it."""

import logging
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from skyspot.files import replacing
from skyspot.inference.openvino_runtime import OpenVinoRuntime
from skyspot.inference.runtime import Runtime
from skyspot.nn.export import export_onnx, restamp
from skyspot.nn.network import Network
from skyspot.nn.quantization import quantize_onnx
from skyspot.nn.runtime import TorchRuntime
from skyspot.nn.weights import save_weights
from skyspot.sampling.store import Store
from skyspot.scoring.scores import Scores
from skyspot.spec import run_folder
from skyspot.spec.metadata import ModelInfo
from skyspot.training.budget import EXPORTS_TO_QUANTIZE, Budget, Rehearsal

logger = logging.getLogger(__name__)

CALIBRATION_PIXELS = 16 * 256**2
FEWEST_CALIBRATION_CROPS = 8
TIMED_SIDE_PX = 640


class _OutOfTime(Exception):
    pass


def rehearse_export(network: Network, info: ModelInfo, device: torch.device, int8: bool) -> Rehearsal:
    """Time what the end of the run does on the CPU. A network that cannot be exported fails now, untrained."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rehearsal.onnx")
        export_onnx(network, info, path)
        export_s = time.monotonic() - started
        if device.type == "cpu":
            return Rehearsal(export_s, opening_s=export_s)
        if not int8:
            return Rehearsal(export_s)
        runtime, tile = OpenVinoRuntime(path, cached=False), np.zeros((TIMED_SIDE_PX,) * 2 + (info.bands,), np.uint8)
    runtime(tile)  # the first call builds the kernels
    started = time.monotonic()
    runtime(tile)
    return Rehearsal(export_s, (time.monotonic() - started) / TIMED_SIDE_PX**2)


def ship(network: Network, info: ModelInfo, folder: Path, device: torch.device, budget: Budget, int8: bool) -> Scores:
    """Write the export and the weights, each with the best threshold in validation. Returns those scores."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "float.onnx")
        export_onnx(network, info, path)
        scores = budget.validate(runtime_for(network, path, device), info)
        if int8:
            path, scores = _try_int8(path, scores, info, budget)
        info = info.model_copy(update={"min_score": scores.best_score})
        restamp(path, info)
        save_weights(network, info, folder / run_folder.WEIGHTS)
        with replacing(folder / run_folder.EXPORT) as draft:
            shutil.copyfile(path, draft)
    return scores


def runtime_for(network: Network, export: Path, device: torch.device) -> Runtime:
    """What `detect` runs on that device."""
    return OpenVinoRuntime(export, cached=False) if device.type == "cpu" else TorchRuntime(network, device)


def runtime_midway(network: Network, info: ModelInfo, device: torch.device) -> Runtime:
    """`runtime_for` a network that has no export yet. PyTorch's time on a CPU says little of the export's."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "midway.onnx")
        if device.type == "cpu":
            export_onnx(network, info, path, checked=False)  # a check that fails should not end the run
        return runtime_for(network, path, device)


def _try_int8(float_path: Path, float_scores: Scores, info: ModelInfo, budget: Budget) -> tuple[Path, Scores]:
    """An 8-bit export beside `float_path`, and its scores, if they are close enough; otherwise the float ones."""

    def watch_clock(*_: object, needed_s: float = 0) -> None:
        if budget.left_for_int8_s < needed_s:
            raise _OutOfTime

    path = float_path.with_name("int8.onnx")
    try:
        watch_clock(needed_s=EXPORTS_TO_QUANTIZE * budget.export_s)
        quantize_onnx(float_path, calibration_crops(budget.sampler.store, info.crop_px), info, path)
        scores = budget.validate(OpenVinoRuntime(path, cached=False), info, watch_clock)
    except _OutOfTime:
        logger.warning("The export stays in float: no time was left to validate 8 bits. --resume does that alone.")
        return float_path, float_scores
    except Exception as error:  # NNCF does not know every operator, and a user's block may hold any
        logger.warning("The export stays in float, since this network could not be put in 8 bits: %r", error)
        return float_path, float_scores
    comparison = f"mAP50 {100 * scores.map50:.1f} in 8 bits, {100 * float_scores.map50:.1f} in float"
    if scores.map and float_scores.map:
        comparison += f"; mAP {100 * scores.map:.1f} and {100 * float_scores.map:.1f}"
    if confirmed_loss(float_scores, scores) > budget.recipe.most_int8_loss:
        logger.info("The export stays in float (%s).", comparison)
        return float_path, float_scores
    logger.info("The export is in 8 bits (%s).", comparison)
    return path, scores


def confirmed_loss(before: Scores, after: Scores) -> float:
    """The fall in mAP50, as far as mAP falls by the same share of itself.

    One box of a rare class that slips under an IoU of 0.5 can move mAP50 by a point. mAP, over ten thresholds, hardly
    feels that, while real damage lowers both.
    """
    loss = before.map50 - after.map50
    if not before.map or after.map is None:
        return loss
    return min(loss, before.map50 * (1 - after.map / before.map))


def calibration_crops(store: Store, crop_px: int) -> list[np.ndarray]:
    """Objects of each class alike, amid their ground. Any augmentation would widen the ranges for nothing."""
    targets, count = store.targets, max(CALIBRATION_PIXELS // crop_px**2, FEWEST_CALIBRATION_CROPS)
    odds = 1 / np.bincount(targets.labels)[targets.labels]
    rows = np.random.default_rng(0).choice(len(targets), min(count, len(targets)), replace=False, p=odds / odds.sum())
    crops = []
    for image, center in zip(store.target_images[rows], targets.centers[rows], strict=True):
        first, last = store.extents[image].reshape(2, 2)
        start = np.maximum(np.minimum(center.astype(int) - crop_px // 2, last - crop_px), first)
        pixels = store.read(image, np.concatenate([start, start + crop_px])).pixels
        crops.append(np.pad(pixels, [(0, crop_px - pixels.shape[0]), (0, crop_px - pixels.shape[1]), (0, 0)]))
    return crops
