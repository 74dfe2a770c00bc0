"""The end of a run: export, 8 bits where validation allows, and the threshold of the model that is shipped."""

import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from skyspot.inference.openvino_runtime import OpenVinoRuntime
from skyspot.nn.export import export_onnx
from skyspot.nn.network import Network
from skyspot.nn.quantization import quantize_onnx
from skyspot.sampling.sampler import Sampler
from skyspot.scoring.scores import Scores
from skyspot.spec.metadata import ModelInfo
from skyspot.training.validation import Validator

logger = logging.getLogger(__name__)

MOST_INT8_LOSS = 0.005
CALIBRATION_PIXELS = 32 * 256**2


class _OutOfTime(Exception):
    pass


def rehearse_export(network: Network, info: ModelInfo) -> float:
    """The seconds that an export takes on this machine. A network that cannot be exported fails here, before training."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        export_onnx(network, info, Path(folder, "rehearsal.onnx"))
    return time.monotonic() - started


def try_int8(
    float_path: Path,
    float_scores: Scores,
    info: ModelInfo,
    sampler: Sampler,
    validate: Validator,
    left_s: Callable[[], float],
) -> tuple[Path, Scores]:
    """The 8-bit export, beside `float_path`, and its scores, if they are close enough; otherwise the float ones."""

    def watch_clock(*_: object) -> None:
        if left_s() < 0:
            raise _OutOfTime

    path = float_path.with_name("int8.onnx")
    try:
        watch_clock()
        quantize_onnx(float_path, _calibration(sampler), info, path)
        scores = validate(OpenVinoRuntime(path, cached=False), info, watch_clock)
    except _OutOfTime:
        logger.warning("The export stays in float: the time ran out before 8 bits could be validated.")
        return float_path, float_scores
    comparison = f"mAP50 {100 * scores.map50:.1f} in 8 bits, {100 * float_scores.map50:.1f} in float"
    if scores.map50 < float_scores.map50 - MOST_INT8_LOSS:
        logger.info("The export stays in float (%s).", comparison)
        return float_path, float_scores
    logger.info("The export is in 8 bits (%s).", comparison)
    return path, scores


def _calibration(sampler: Sampler) -> list[np.ndarray]:
    batches = -(-CALIBRATION_PIXELS // (sampler.batch_size * sampler.crop_px**2))
    return [crop.pixels for step in range(batches) for crop in sampler.batch(step)]
