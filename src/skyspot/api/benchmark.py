"""The imagery and rules that models and files of results are scored by, settled once for all of them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from skyspot.api.evaluation import Evaluation
from skyspot.files import user_path
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import ReadOptions
from skyspot.formats.reading import read_dataset
from skyspot.formats.results import read_detections
from skyspot.formats.text import listed
from skyspot.formats.trained_on import held_out
from skyspot.geometry import NO_CLASS, Detections, box_areas
from skyspot.geometry.polygons import polygon_areas
from skyspot.imagery import open_scene
from skyspot.inference.datasets import find_in_dataset
from skyspot.inference.finder import Finder
from skyspot.inference.passes import ONE_PASS, Passes
from skyspot.progress import Progress
from skyspot.scoring.class_names import match_classes
from skyspot.scoring.intervals import bootstrap
from skyspot.scoring.protocols import Protocol, choose_protocol
from skyspot.scoring.scenes import labelled_pixels, score_dataset
from skyspot.scoring.scores import Scores
from skyspot.scoring.truncation import signs_of_cutting
from skyspot.spec.metadata import ModelInfo

log = logging.getLogger(__name__)


class Benchmark:
    """The part of `data` that none of `sides` trained on, and one protocol.

    Args:
        sides: What is to be scored: each model's record, and None for each file of results. Unless `read` asks for
            polygons, they are used only if every side is an oriented model and the labels are slanted.
    """

    def __init__(
        self,
        data: str | Path,
        read: ReadOptions,
        sides: Sequence[ModelInfo | None],
        *,
        split: str | None,
        protocol: str | None,
        max_detections: int | None,
        progress: Progress,
    ) -> None:
        models = [info for info in sides if info]
        oriented = read.oriented
        offers_polygons = all(info and info.architecture.oriented for info in sides)
        self._whole = read_dataset(data, replace(read, oriented=oriented or offers_polygons))
        if offers_polygons and not oriented:
            oriented = any(_slanted(image.objects) for image in self._whole.images)
            log.info("The model is oriented, and is scored by %s.", "polygons" if oriented else "upright boxes")
        points = self._whole.points or any(info.points for info in models)
        self._protocol = choose_protocol(protocol, points=points, oriented=oriented, max_detections=max_detections)

        dataset, self._part = held_out(self._whole, [record for info in models for record in info.trained_on], split)
        if not dataset.target_count:
            log.warning("There are no labelled objects in %s, so only the false alarms mean anything.", self._part)
        self._dataset, self._read, self._progress = _in_coco_order(dataset), read, progress

    def score_model(self, model: str | Path, finder: Finder) -> Evaluation:
        labels, read = match_classes(finder.info.classes, self._dataset), self._read
        found = find_in_dataset(finder, self._dataset, bands=read.bands, gsd_m=read.gsd_m, progress=self._progress)
        found = [_by_score(objects.replace(labels=labels[objects.labels])) for objects in found]
        return self._score(model, [objects[objects.labels != NO_CLASS] for objects in found], finder.passes)

    def score_file(self, path: str | Path) -> Evaluation:
        return self._score(path, _read_results(user_path(path), self._whole, self._dataset, self._protocol), ONE_PASS)

    def _score(self, source: str | Path, found: Sequence[Detections], passes: Passes) -> Evaluation:
        self._progress("Scoring", 1)
        dataset, read = self._dataset, self._read
        scores = score_dataset(dataset, found, self._protocol, area_km2=_area_km2(dataset, read.gsd_m))
        _give_notices(source, scores, dataset)
        return Evaluation(str(source), self._part, dataset, scores, bootstrap(scores), passes, read.bands)


def _in_coco_order(dataset: Dataset) -> Dataset:
    """Detections with equal scores rank in the order of their images, which for pycocotools is that of their ids."""

    def place(image: LabelledImage) -> tuple[int, str]:
        written = dataset.image_ids.get(image.name, "")
        return (int(written), "") if written.isdecimal() else (0, written)

    return dataset.with_images(sorted(dataset.images, key=place))


def _read_results(path: Path, whole: Dataset, dataset: Dataset, protocol: Protocol) -> list[Detections]:
    by_image = read_detections(path, whole)
    found = [by_image[image.name] for image in dataset.images]
    for sign in signs_of_cutting(found, protocol):
        log.warning("%s %s", path, sign)
    if protocol.cap_per_class:
        return found
    if not path.is_dir() or any(path.rglob("Task[12]_*")):  # only VisDrone's files have an order of their own
        return [_by_score(objects) for objects in found]
    if any((np.diff(objects.scores) > 0).any() for objects in found):
        log.warning(
            "%s is not sorted by falling score. As in the official toolkit, a cap keeps each file's first lines, "
            "not its best. Sort the files before you submit them.",
            path,
        )
    return found


def _by_score(found: Detections) -> Detections:
    """As a submission lists them: a cap over all classes keeps the first."""
    return found[np.argsort(-found.scores, kind="stable")]


def _area_km2(dataset: Dataset, gsd_m: float | None) -> float | None:
    """The labelled ground of all images, or None unless every one has a known pixel size."""
    total_m2 = 0.0
    for image in dataset.images:
        if not image.path.is_file():
            return None
        with open_scene(image.path, name=image.name, bands=[1], gsd_m=gsd_m or image.gsd_m) as scene:
            pixel_size_m = scene.header.pixel_size_m
        if pixel_size_m is None:
            return None
        total_m2 += labelled_pixels(image) * pixel_size_m[0] * pixel_size_m[1]
    return total_m2 / 1e6


def _give_notices(source: str | Path, scores: Scores, dataset: Dataset) -> None:
    protocol, matcher = scores.protocol, scores.matcher
    if matcher.over_cap:
        log.warning(
            "%s: the cap of %d left %s detections unscored. --max-detections changes it.",
            source,
            protocol.max_detections,
            f"{matcher.over_cap:,}",
        )
    if protocol.overlap == "polygon" and _slanted(matcher.truth) and len(matcher.found) and not _slanted(matcher.found):
        log.warning("%s gives upright boxes, which overlap slanted objects poorly under --oriented.", source)
    if protocol.overlap == "box" and dataset.rotated:
        log.info("The labels are rotated, and are scored by their upright boxes. --oriented scores their polygons.")
    if scores.objects and (empty := [name for name, row in scores.classes.items() if not row.objects]):
        log.info("Left out of the means, having no objects here: %s.", listed(empty))
    if dataset.protocol not in (None, protocol.name):
        log.info("Published scores on this kind of data set use --protocol %s.", dataset.protocol)


def _slanted(objects: Detections) -> bool:
    return not np.allclose(polygon_areas(objects.outlines), box_areas(objects.boxes))
