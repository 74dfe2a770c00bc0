"""Score a model, or anyone's detections, on labelled imagery."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.kinship import TILE_NAME
from skyspot.formats.options import ReadOptions
from skyspot.formats.reading import read_dataset
from skyspot.formats.results import read_detections
from skyspot.formats.text import listed
from skyspot.formats.trained_on import TrainedOn, held_out
from skyspot.geometry import NO_CLASS, Detections, box_areas
from skyspot.geometry.polygons import polygon_areas
from skyspot.imagery import open_scene
from skyspot.inference.passes import ONE_PASS, Passes
from skyspot.progress import Progress, silent
from skyspot.report.page import Page, check_page
from skyspot.scoring.class_names import match_classes
from skyspot.scoring.intervals import Intervals, bootstrap
from skyspot.scoring.protocols import Protocol, choose_protocol
from skyspot.scoring.scenes import labelled_pixels, score_dataset
from skyspot.scoring.scores import Scores
from skyspot.scoring.tables import bias
from skyspot.scoring.truncation import signs_of_cutting
from skyspot.table import percent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """Scores, with all that must be known to compare them with others.

    Attributes:
        source: The model or detections file.
        split: Which part of the data was scored, in words.
        dataset: That part.
        intervals: 95% intervals on the means; None where the objects are all in one place.
        passes: The scales and flips at which the model looked.
        bands: Those that were asked for, which the page shows.
    """

    source: str
    split: str
    dataset: Dataset
    scores: Scores
    intervals: Intervals | None
    passes: Passes = ONE_PASS
    bands: Sequence[int] | None = None

    def __repr__(self) -> str:
        return f"<Evaluation of {self.source} on {self.split}: {self.scores!r}>"

    @property
    def on_tiles(self) -> bool:
        """Whether the images are named as tiles of larger scenes. Scores on the scenes would differ."""
        return all(TILE_NAME.fullmatch(image.path.stem) for image in self.dataset.images)

    @property
    def summary(self) -> dict[str, str]:
        """What was scored and how, and the main results, as lines of text by heading."""
        scores, intervals = self.scores, self.intervals
        unit = "tiles, not whole scenes" if self.on_tiles else "whole image" + "s" * (scores.images != 1)
        lines = {
            "Data": f"{self.split}; {scores.objects:,} objects in {scores.images:,} {unit}",
            "Protocol": scores.protocol.describe(),
        }
        if self.passes != ONE_PASS:
            lines["Passes"] = f"scales {self.passes.spelt}" + ", with flips" * self.passes.flips
        if scores.official:
            figures = ", ".join(
                f"{name.upper().replace('_', ' ')} {percent(value if value >= 0 else None)}"
                for name, value in scores.official.items()
            )
            lines["Official"] = figures + " (classes weighted by their images)" * scores.protocol.weighted
        for name, mean, interval in (
            ("mAP50", scores.map50, intervals and intervals.map50),
            ("mAP", scores.map, intervals and intervals.map),
        ):
            if mean is not None:
                lines[name] = percent(mean)
            if intervals and interval:
                lines[name] += f" (95% interval {' to '.join(map(percent, interval))}, over {intervals.unit})"
        lines["Best F1"] = (
            f"{percent(scores.f1)} at a score of {scores.best_score:.3g}: "
            f"precision {percent(scores.precision)}, recall {percent(scores.recall)}"
        )
        lines["Counts"] = f"bias {bias(scores.count_bias)}, mean error {scores.count_error:.1f} objects an image"
        rates = {"megapixel": scores.false_alarms_per_megapixel, "km²": scores.false_alarms_per_km2}
        lines["False alarms"] = ", ".join(
            [
                f"{scores.false_alarms:,}",
                *(f"{rate:,.2f} per {area}" for area, rate in rates.items() if rate is not None),
            ]
        )
        return lines

    def page(self) -> Page:
        """Curves, the confusion matrix and pictures of the errors."""
        from skyspot.report.score_page import score_page

        return score_page(Path(self.source).absolute().name, self.summary, self.dataset, self.scores, self.bands)

    def _repr_html_(self) -> str:
        return self.scores._repr_html_()

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "split": self.split,
            "on_tiles": self.on_tiles,
            **asdict(self.passes),
            "official_protocol": self.dataset.protocol,
            **self.scores.to_json(),
            "intervals": None if self.intervals is None else asdict(self.intervals),
        }


def evaluate(
    data: str | Path,
    model: str | Path | None = None,
    *,
    detections: str | Path | None = None,
    out: str | Path | None = None,
    split: str | None = None,
    protocol: str | None = None,
    max_detections: int | None = None,
    scales: Sequence[float] = ONE_PASS.scales,
    flips: bool = False,
    device: str | None = None,
    trained_on: Sequence[TrainedOn] = (),
    overwrite: bool = False,
    progress: Progress = silent,
    **reading: Any,
) -> Evaluation:
    """Score either a model or a file of detections.

    Args:
        data: The labelled imagery.
        model: A run folder or model file. It runs as `detect` runs it, down to a score that does not cut the curve.
        detections: Results from any tool: skyspot's CSV or layers, COCO results, or a folder of DOTA or VisDrone files.
        out: An HTML page to write.
        trained_on: What to leave out, in place of the model's own record. With it, several models share one part.
        split: "train", "val", "test", several such as "val,test", or "all". By default the declared validation split,
            or else all that the model did not train on.
        protocol: A benchmark's rules. By default COCO's matching with no cap, or distance between centers for points.
        max_detections: A cap in place of the protocol's own.
        scales, flips: Multi-scale testing of a model, as in `Detector.detect`.
        reading: Any of `ReadOptions`, such as `labels=`. With `oriented=True`, or an oriented model and rotated
            labels, overlap is that of polygons.
    """
    if model is not None and detections is not None:
        raise SkyspotError("Both a model and --detections were given. Give the one that is to be scored.")
    read, passes = ReadOptions(**reading), Passes(tuple(scales), flips)
    if detections is not None and passes != ONE_PASS:
        raise SkyspotError("--scales and --flips change how a model runs. Leave them out with --detections.")

    def rules(points: bool) -> Protocol:
        return choose_protocol(protocol, points=points, oriented=read.oriented, max_detections=max_detections)

    rules(points=False)  # a mistyped name is refused before any work
    if out is not None:
        check_page(out, overwrite=overwrite)
    if detections is not None:
        whole = read_dataset(data, read)
        chosen, (dataset, part) = rules(whole.points), _part_to_score(whole, trained_on, split)
        found = _read_results(Path(detections), whole, dataset, chosen)
    elif model is not None:
        from skyspot.api.models import open_model
        from skyspot.inference.datasets import find_in_dataset
        from skyspot.inference.finder import Finder

        runtime, info = open_model(model, device)
        whole = read_dataset(data, replace(read, oriented=read.oriented or info.architecture.oriented))
        if info.architecture.oriented and not read.oriented:
            read = replace(read, oriented=any(_slanted(image.objects) for image in whole.images))
            log.info("The model is oriented, and is scored by %s.", "polygons" if read.oriented else "upright boxes")
        chosen = rules(whole.points or info.points)
        dataset, part = _part_to_score(whole, trained_on or info.trained_on, split)
        labels = match_classes(info.classes, dataset)
        finder = Finder(runtime, info).with_passes(passes)
        found = find_in_dataset(finder, dataset, bands=read.bands, gsd_m=read.gsd_m, progress=progress)
        found = [_by_score(objects.replace(labels=labels[objects.labels])) for objects in found]
        found = [objects[objects.labels != NO_CLASS] for objects in found]
    else:
        raise SkyspotError("There is nothing to score. Give a model with -m, or a results file with --detections.")

    progress("Scoring", 1)
    scores = score_dataset(dataset, found, chosen, area_km2=_area_km2(dataset, read.gsd_m))
    _give_notices(scores, dataset)
    evaluation = Evaluation(str(model or detections), part, dataset, scores, bootstrap(scores), passes, read.bands)
    if out is not None:
        progress("Drawing", 1)
        evaluation.page().save(out, overwrite=overwrite)
    return evaluation


def _part_to_score(whole: Dataset, trained_on: Sequence[TrainedOn], split: str | None) -> tuple[Dataset, str]:
    dataset, part = held_out(whole, trained_on, split)
    if not dataset.target_count:
        log.warning("There are no labelled objects in %s, so only the false alarms mean anything.", part)
    return _in_coco_order(dataset), part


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
    if not path.is_dir():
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
        with open_scene(image.path, name=image.name, gsd_m=gsd_m or image.gsd_m) as scene:
            pixel_size_m = scene.header.pixel_size_m
        if pixel_size_m is None:
            return None
        total_m2 += labelled_pixels(image) * pixel_size_m[0] * pixel_size_m[1]
    return total_m2 / 1e6


def _give_notices(scores: Scores, dataset: Dataset) -> None:
    protocol, matcher = scores.protocol, scores.matcher
    if matcher.over_cap:
        log.warning(
            "The cap of %d left %s detections unscored. --max-detections changes it.",
            protocol.max_detections,
            f"{matcher.over_cap:,}",
        )
    if protocol.overlap == "polygon" and _slanted(matcher.truth) and len(matcher.found) and not _slanted(matcher.found):
        log.warning("The detections are upright boxes, which overlap slanted objects poorly under --oriented.")
    if protocol.overlap == "box" and dataset.rotated:
        log.info("The labels are rotated, and are scored by their upright boxes. --oriented scores their polygons.")
    if scores.objects and (empty := [name for name, row in scores.classes.items() if not row.objects]):
        log.info("Left out of the means, having no objects here: %s.", listed(empty))
    if dataset.protocol not in (None, protocol.name):
        log.info("Published scores on this kind of data set use --protocol %s.", dataset.protocol)


def _slanted(objects: Detections) -> bool:
    return not np.allclose(polygon_areas(objects.outlines), box_areas(objects.boxes))
