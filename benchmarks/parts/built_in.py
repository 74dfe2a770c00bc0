"""The figures on the built-in model's card: its scores, on other sensors too, and what spoils them."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from harness.bench import Bench
from parts.training import AIRBUS, false_alarm_rate

import skyspot
from skyspot.imagery import open_scene
from skyspot.scoring.scenes import score_dataset
from skyspot.spec import built_in

AIRBUS_GSD_M = 0.5


def resized(pixels: np.ndarray, factor: float) -> np.ndarray:
    method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=method)


def coarser(pixels: np.ndarray, times: float) -> np.ndarray:
    """As `detect` sees a coarser scene that states its resolution."""
    return cv2.resize(resized(pixels, 1 / times), pixels.shape[1::-1])


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "None": lambda pixels: pixels,
    "Haze that halves the contrast": lambda pixels: pixels // 2 + 100,
    "A third as bright": lambda pixels: pixels // 3,
    "One grey band": lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None],
    **{f"Pixels {times} times as coarse": partial(coarser, times=times) for times in (2, 3, 4)},
    **{f"Objects {factor} times the size": partial(resized, factor=factor) for factor in (0.5, 0.7, 1.4, 2)},
}


def run(bench: Bench) -> None:
    detector, images = skyspot.load(device="cpu"), bench.validation.images
    for name, change in CHANGES.items():
        found = []
        for image in images:
            with open_scene(image.path) as scene:
                pixels = change(scene.read().pixels)
            result = detector.detect(pixels, min_score=detector.finder.scoring_floor)
            objects = skyspot.Detections(result.boxes, result.scores, result.labels)
            found.append(objects.moved(scale=np.divide((image.width, image.height), pixels.shape[1::-1])))
        scores = score_dataset(bench.validation, found)
        bench.results.add("Built-in model, on NWPU", {"Change": name}, {"mAP50": [100 * scores.map50]})

    data = bench.data / AIRBUS
    scores = skyspot.evaluate(data, built_in.NAME, classes=("Airplane",), gsd_m=AIRBUS_GSD_M, device="cpu").scores
    figures = {
        "AP50": [100 * scores.map50],
        "Detections per empty megapixel, of any class": [false_alarm_rate(detector, data)],
    }
    bench.results.add("Built-in model, on another sensor", {"Data": AIRBUS}, figures)
