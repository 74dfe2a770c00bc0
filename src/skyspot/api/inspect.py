"""Count what a labelled data set holds, and what is wrong with it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from skyspot.formats.dataset import SPLITS, Dataset
from skyspot.formats.options import ReadOptions
from skyspot.formats.reading import read_dataset
from skyspot.geometry import Detections, Flag

SIZE_PERCENTILES = {"smallest": 0, "median": 50, "largest": 100}


@dataclass(frozen=True)
class Inventory:
    """A data set's counts, over all of its splits.

    Attributes:
        images, objects, classes: As written: every image found, and every label under its own class name.
        targets: By class, the ordinary objects that are left to learn and score.
        flagged: How many labels carry each flag.
        sizes_px: The smallest, median and largest of the targets' longer sides.
    """

    dataset: Dataset
    images: int
    objects: int
    classes: dict[str, int]
    targets: dict[str, int]
    flagged: dict[str, int]
    splits: dict[str, dict[str, int]]
    empty_images: int
    sizes_px: dict[str, float]

    def to_json(self) -> dict[str, Any]:
        dataset = self.dataset
        counts = {name: value for name, value in vars(self).items() if name != "dataset"}
        return {
            "format": dataset.format,
            **counts,
            "unlabelled_images": list(dataset.unlabelled),
            "rotated": dataset.rotated,
            "points": dataset.points,
            "faults": [asdict(fault) for fault in dataset.faults],
        }


def inspect(data: str | Path, **read: Any) -> Inventory:
    """Read `data` as training would, and count it. `read` takes the fields of `ReadOptions`."""
    dataset = read_dataset(data, ReadOptions(**read))
    labels = Detections.concatenate([image.objects for image in dataset.images])
    targets = labels[labels.flags == 0]
    per_class = np.bincount(targets.labels, minlength=len(dataset.classes)).tolist()
    sides = targets.sizes.max(axis=1)
    parts = {split: dataset.declared(split) for split in SPLITS}
    # An ignore region may carry other flags too, but is counted only as a region.
    kinds = np.where(labels.flags & Flag.IGNORE_REGION, Flag.IGNORE_REGION, labels.flags)
    return Inventory(
        dataset,
        images=len(dataset.images) + len(dataset.unlabelled),
        objects=sum(dataset.written.values()),
        classes=dict(dataset.written),
        targets=dict(zip(dataset.classes, per_class, strict=True)),
        flagged={name.lower(): int(np.count_nonzero(kinds & flag)) for name, flag in Flag.__members__.items()},
        splits={
            split: {"images": len(part.images), "targets": part.target_count}
            for split, part in parts.items()
            if part.images
        },
        empty_images=sum(not len(image.objects) for image in dataset.images),
        sizes_px={
            name: round(float(np.percentile(sides, at)), 2) for name, at in SIZE_PERCENTILES.items() if len(sides)
        },
    )
