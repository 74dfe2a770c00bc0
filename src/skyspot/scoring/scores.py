"""Score detections against labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.scoring.matching import Matcher
from skyspot.scoring.operating_point import best_operating_point
from skyspot.scoring.precision import class_mean, class_precisions, class_recalls
from skyspot.scoring.protocols import DEFAULT_PROTOCOL, Protocol
from skyspot.scoring.region_mask import outside_regions
from skyspot.scoring.tables import class_table
from skyspot.table import percent

SIZE_BINS_PX = {
    "under 8": (0, 8),
    "8 to 16": (8, 16),
    "16 to 32": (16, 32),
    "32 to 96": (32, 96),
    "96 up": (96, np.inf),
}
"""An object's size is the square root of its area. A bin holds its lower end but not its upper."""


@dataclass(frozen=True)
class ClassScores:
    """One class's scores. All but the APs are at the best threshold; ratios are None for a class with no objects."""

    objects: int
    ap50: float | None
    ap: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    hits: int
    false_alarms: int
    count_bias: float | None
    count_error: float


@dataclass(frozen=True)
class SizeScores:
    """Means over the classes that have objects of one size; None if none has."""

    objects: int
    ap50: float | None
    ap: float | None


class Scores:
    """How well detections agree with labels. Scores are fractions, and means leave out classes with no objects.

    Attributes:
        map50: Mean AP at the protocol's first threshold. Like the other means, it is 0 if there are no objects at all.
        map: Mean AP over all thresholds; None if the protocol has only one.
        best_score: The threshold with the highest mean F1. The attributes below are taken at it.
        precision, recall, f1: Means over classes.
        false_alarms: How many there are, in all classes.
        count_bias: Detections less objects, as a fraction of the objects; negative for an undercount.
        count_error: The mean absolute difference between an image's detections and its objects.
        classes: Each class's `ClassScores`, by name.
        matcher, matches: The outcome of every detection, for curves, galleries and intervals.
    """

    def __init__(
        self, matcher: Matcher, classes: Sequence[str], megapixels: float | None = None, area_km2: float | None = None
    ) -> None:
        self.matcher, self.matches, self.protocol = matcher, matcher.match(), matcher.protocol
        self.megapixels, self.area_km2 = megapixels, area_km2
        self.images, self.objects = matcher.image_count, int(self.matches.objects.sum())
        self._precisions = class_precisions(matcher, self.matches)
        self.map50 = class_mean(self._precisions[:, :1]) or 0.0
        self.map = (class_mean(self._precisions) or 0.0) if len(self.protocol.thresholds) > 1 else None

        self._best = best = best_operating_point(matcher, self.matches)
        scored = max(np.count_nonzero(self.matches.objects), 1)
        self.best_score = best.min_score
        self.precision, self.recall, self.f1 = (float(x.sum() / scored) for x in (best.precision, best.recall, best.f1))
        self.false_alarms = int(best.false_alarms.sum())
        self.count_bias = float(best.miscounts.sum() / self.objects) if self.objects else None
        self.count_error = float(np.abs(best.miscounts.sum(axis=1)).sum() / max(self.images, 1))
        self.classes = {name: self._class_scores(label) for label, name in enumerate(classes)}

    def __repr__(self) -> str:
        mean = "" if self.map is None else f", mAP {self.map:.3f}"
        return f"<Scores: mAP50 {self.map50:.3f}{mean} on {self.objects} objects; {self.protocol.describe()}>"

    def _repr_html_(self) -> str:
        caption = f"mAP50 {percent(self.map50)}, mAP {percent(self.map)}; {self.protocol.describe()}"
        return class_table(self.to_json(), caption)._repr_html_()

    @property
    def false_alarms_per_megapixel(self) -> float | None:
        return self.false_alarms / self.megapixels if self.megapixels else None

    @property
    def false_alarms_per_km2(self) -> float | None:
        return self.false_alarms / self.area_km2 if self.area_km2 else None

    @cached_property
    def sizes(self) -> dict[str, SizeScores]:
        """Scores for each of `SIZE_BINS_PX`. Points have no size, and so no bins."""
        if self.protocol.overlap == "distance":
            return {}
        sizes = {}
        for name, (low, high) in SIZE_BINS_PX.items():
            matches = self.matcher.match((low**2, np.nextafter(high**2, 0)))
            table = class_precisions(self.matcher, matches)
            ap = None if self.map is None else class_mean(table)
            sizes[name] = SizeScores(int(matches.objects.sum()), class_mean(table[:, :1]), ap)
        return sizes

    @cached_property
    def official(self) -> dict[str, float]:
        """The numbers that the protocol's own scorer prints, in its order; −1 for one with no objects behind it."""
        protocol, matcher, precisions = self.protocol, self.matcher, self._precisions
        if not protocol.recall_caps:
            return {}
        bins = {name: matcher.match((least, greatest)) for name, least, greatest in protocol.area_bins}
        caps = {
            cap: matcher.match(cap=cap) for cap in protocol.recall_caps if cap < (protocol.max_detections or np.inf)
        }
        tables = {
            "ap": precisions,
            "ap50": precisions[:, :1],
            "ap75": precisions[:, np.isclose(protocol.thresholds, 0.75)],
        }
        tables |= {f"ap_{name}": class_precisions(matcher, matches) for name, matches in bins.items()}
        tables |= {f"ar{cap}": class_recalls(matcher, matches) for cap, matches in caps.items()}
        tables[f"ar{protocol.max_detections or ''}"] = class_recalls(matcher, self.matches)
        tables |= {f"ar_{name}": class_recalls(matcher, matches) for name, matches in bins.items()}
        weights = self._images_per_class() if protocol.weighted else None
        means = {name: class_mean(table, weights) for name, table in tables.items()}
        return {name: -1.0 if mean is None else mean for name, mean in means.items()}

    def to_json(self) -> dict[str, Any]:
        """Every score, as plain values."""
        names = (
            *("images", "objects", "map50", "map", "best_score", "precision", "recall", "f1", "count_bias"),
            *("count_error", "false_alarms", "false_alarms_per_megapixel", "false_alarms_per_km2", "official"),
        )
        return {
            "protocol": self.protocol.name,
            "overlap": self.protocol.overlap,
            "max_detections": self.protocol.max_detections,
            **{name: getattr(self, name) for name in names},
            "classes": {name: asdict(scores) for name, scores in self.classes.items()},
            "sizes": {name: asdict(scores) for name, scores in self.sizes.items()},
        }

    def _class_scores(self, label: int) -> ClassScores:
        best, objects = self._best, int(self.matches.objects[label])

        def if_scored(value: float) -> float | None:
            return float(value) if objects else None

        return ClassScores(
            objects=objects,
            ap50=if_scored(self._precisions[label, 0]),
            ap=None if self.map is None else if_scored(self._precisions[label].mean()),
            precision=if_scored(best.precision[label]),
            recall=if_scored(best.recall[label]),
            f1=if_scored(best.f1[label]),
            hits=int(best.hits[label]),
            false_alarms=int(best.false_alarms[label]),
            count_bias=if_scored(best.miscounts[:, label].sum() / max(objects, 1)),
            count_error=float(np.abs(best.miscounts[:, label]).sum() / max(self.images, 1)),
        )

    def _images_per_class(self) -> np.ndarray:
        matcher, counted = self.matcher, self.matches.counted
        present = np.zeros((matcher.image_count, matcher.class_count), bool)
        present[matcher.truth_images[counted], matcher.truth.labels[counted]] = True
        return present.sum(axis=0)


def score(
    truth: Sequence[Detections],
    found: Sequence[Detections],
    classes: Sequence[str],
    protocol: Protocol = DEFAULT_PROTOCOL,
    *,
    image_sizes: Sequence[tuple[int, int]] | None = None,
    megapixels: float | None = None,
    area_km2: float | None = None,
) -> Scores:
    """Score whole scenes.

    Args:
        truth: Each image's labels, in scene pixels.
        found: Each image's detections, after tiles are merged.
        classes: The names that both number their classes by.
        protocol: The rules.
        image_sizes: Each image's width and height, which VisDrone's protocol needs.
        megapixels: The size of all the imagery searched, for the rate of false alarms.
        area_km2: The same, on the ground.
    """
    if protocol.masks_regions:
        if image_sizes is None:
            raise SkyspotError(f"The {protocol.name} protocol clips ignore regions to the image. Give image_sizes.")
        kept = [outside_regions(*image) for image in zip(truth, found, image_sizes, strict=True)]
        truth, found = [labels for labels, _ in kept], [detections for _, detections in kept]
    return Scores(Matcher(truth, found, len(classes), protocol), classes, megapixels, area_km2)
