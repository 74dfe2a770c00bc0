"""Count what a labelled data set holds, and what is wrong with it."""

import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.formats.dataset import SPLITS, Dataset, Fault
from skyspot.formats.options import ReadOptions
from skyspot.formats.reading import read_dataset
from skyspot.geometry import Detections, Flag
from skyspot.report.doubts import find_doubts
from skyspot.report.page import Page, Section, check_page
from skyspot.table import Table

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
    source: str
    options: ReadOptions

    @cached_property
    def doubts(self) -> list[Fault]:
        """Likely mistakes, besides the faults that reading found."""
        return find_doubts(self.dataset)

    @property
    def summary(self) -> dict[str, str]:
        """Lines of text, by heading."""
        dataset = self.dataset
        flagged = (f"{count:,} {name.replace('_', ' ')}" for name, count in self.flagged.items() if count)
        sizes = "{smallest:g} to {largest:g} px, median {median:g}".format(**self.sizes_px) if self.sizes_px else ""
        lines = {
            "Format": dataset.format,
            "Images": f"{self.images:,} ({self.empty_images:,} empty, {len(dataset.unlabelled):,} left out)",
            "Objects": f"{self.objects:,} as written, {dataset.target_count:,} to learn and score",
            "Flagged": ", ".join(flagged),
            "Longer side": sizes,
            "Rotated": "--oriented keeps the labels' corners" * (dataset.rotated and not self.options.oriented),
        }
        return {name: text for name, text in lines.items() if text}

    @property
    def tables(self) -> list[Table]:
        """The counts by class, and by split where any is declared."""

        def row(name: str, *counts: int | None) -> list[str]:
            return [name, *("" if count is None else f"{count:,}" for count in counts)]

        classes = [row(name, self.classes.get(name), self.targets.get(name)) for name in self.classes | self.targets]
        splits = [row(name, *counts.values()) for name, counts in self.splits.items()]
        tables = Table(["Class", "As written", "To learn"], classes), Table(["Split", "Images", "To learn"], splits)
        return [table for table in tables if table.rows]

    def page(self, recipe: str | Path | None = None, settings: Mapping[str, Any] | None = None) -> Page:
        """Charts, samples, and the crops that `train` would draw with that recipe and those settings."""
        from skyspot.report.data_page import CROPS, crop_section, data_page
        from skyspot.spec.recipe import resolve
        from skyspot.training.first_crops import first_crops

        asked = resolve(None, recipe, settings or {})[1]
        folders = _folders_above(user_path(self.source), self.dataset)
        try:
            crops = crop_section(*first_crops(self.dataset, asked, self.options, CROPS), self.dataset)
        except SkyspotError as error:  # the rest of the page may well show why
            crops = Section("Training would stop", folders.sub("", str(error)))
        faults = [
            replace(fault, places=tuple(folders.sub("", place) for place in fault.places))
            for fault in self.dataset.faults
        ]
        name = Path(self.source).absolute().name
        return data_page(name, self.summary, self.tables, faults + self.doubts, self.dataset, self.options, crops)

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables)

    def to_json(self) -> dict[str, Any]:
        dataset = self.dataset
        names = "images", "objects", "classes", "targets", "flagged", "splits", "empty_images", "sizes_px"
        return {
            "format": dataset.format,
            **{name: getattr(self, name) for name in names},
            "unlabelled_images": list(dataset.unlabelled),
            "rotated": dataset.rotated,
            "points": dataset.points,
            "faults": [asdict(fault) for fault in dataset.faults],
            "doubts": [asdict(doubt) for doubt in self.doubts],
        }


def inspect(
    data: str | Path,
    *,
    out: str | Path | None = None,
    recipe: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **read: Any,
) -> Inventory:
    """Read `data` as training would, and count it.

    Args:
        out: An HTML page to write. `recipe` and `settings` are those of `train`, and decide the crops that it shows.
        read: Fields of `ReadOptions`, such as `labels`.
    """
    options = ReadOptions(**read)
    if out is not None:
        check_page(out, overwrite=overwrite)
    elif recipe or settings:
        raise SkyspotError("--recipe and --set change only the crops that the page shows. Give -o PAGE.html too.")
    inventory = _count(read_dataset(data, options), str(data), options)
    if out is not None:
        inventory.page(recipe, settings).save(out, overwrite=overwrite)
    return inventory


def _folders_above(data: Path, dataset: Dataset) -> re.Pattern[str]:
    """Matches the start of a path up to the data set's own files. Pages are shared, and the user's folders are private.

    The first folder that fits is taken, so a path below `data` keeps all that is below it.
    """
    tops = {image.path.absolute().parents[image.name.count("/")].parent for image in dataset.images}
    folders = [data if data.is_dir() else data.parent, *(file.parent for file in dataset.sources), *sorted(tops)]
    spellings = (f"{spelt}{os.sep}" for folder in folders for spelt in (folder, folder.absolute(), folder.resolve()))
    return re.compile(rf"(?<![^\s'(])(?:{'|'.join(map(re.escape, dict.fromkeys(spellings)))})")


def _count(dataset: Dataset, source: str, options: ReadOptions) -> Inventory:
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
        source=source,
        options=options,
    )
