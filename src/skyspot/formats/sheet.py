"""The sheet that every reader fills in: which images were labelled, their labels, and what was wrong."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import SPLIT_SPELLINGS, Fault, LabelledImage
from skyspot.formats.folders import files_below, split_named
from skyspot.formats.names import ImageFile, ImageNames
from skyspot.formats.options import ReadOptions
from skyspot.formats.text import BadLabel, numbers
from skyspot.geometry import Detections, boxes_around
from skyspot.imagery import SceneHeader, Window, image_size, open_scene

NOT_LABELS = {"classes", "labels", "readme", "license", "train", "val", "test", "trainval", *SPLIT_SPELLINGS}
LAST_BYTES = {".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9", ".png": b"IEND\xaeB`\x82"}


class Label(NamedTuple):
    """One label as written.

    Attributes:
        name: Its class; blank where none is given.
        points: Scene pixels: x, y for a point; x1, y1, x2, y2 for a box; three or more x, y pairs for a polygon.
        area: In square pixels, where the format states it.
    """

    name: str
    points: Sequence[float]
    flags: int = 0
    score: float = 1.0
    area: float = math.nan


class Sheet:
    """Labels as they are read, before classes are chosen. Images are known by their index in `files`.

    Attributes:
        images: Those known to be labelled, even if with nothing.
        unreadable: Those that were skipped, because they or their label file are damaged.
        classes: The classes that the format or its files declare, in order.
        class_order: Further names that the format knows, to put those that occur in their usual order.
        chosen_images: The user picked the images one by one, so labels for other images are no fault.
        batches: The owners, class names and objects that `add_all` entered, apart from `labels`.
        scored: The rows are detections, not labels.
        perhaps_partial: Rasters labelled on a map, where people often label only a part.
    """

    def __init__(
        self, files: Sequence[ImageFile], options: ReadOptions, *, chosen_images: bool = False, scored: bool = False
    ) -> None:
        self.files = files
        self.options = options
        self.chosen_images = chosen_images
        self.scored = scored
        self.perhaps_partial: set[int] = set()
        self.images: dict[int, LabelledImage] = {}
        self.labels: list[Label] = []
        self.owners: list[int] = []
        self.places: list[str] = []
        self.batches: list[tuple[list[Any], list[str], Detections]] = []
        self.classes: Sequence[str] = ()
        self.class_order: Sequence[str] = ()
        self.image_ids: dict[str, str] = {}
        self.class_ids: dict[str, str] = {}
        self._notes: dict[str, list[str]] = defaultdict(list)
        self._headers: dict[int, SceneHeader] = {}
        self.unreadable: set[int] = set()

    @cached_property
    def names(self) -> ImageNames:
        return ImageNames(dict(enumerate(self.files)))

    @property
    def faults(self) -> tuple[Fault, ...]:
        return tuple(
            Fault(reason, len(places), tuple(dict.fromkeys(places[:3])))
            for reason, places in self._notes.items()
            if places
        )

    def note(self, reason: str, places: Iterable[object]) -> None:
        """Count something that was left out, changed or looks wrong."""
        self._notes[reason].extend(map(str, places))

    def reject(self, place: object, cause: object) -> None:
        """Stop at a faulty label, or count it if the user asked to go on."""
        if not self.options.skip_bad:
            way_on = "" if self.scored else "\nTo count such labels and leave them out, give --skip-bad."
            raise SkyspotError(f"{place}: {cause}{way_on}")
        self.note("Faulty labels, left out", [f"{place}: {str(cause).split('. ')[0]}"])

    def reject_absent(self, place: str, image_name: str) -> None:
        """Deal with a label whose image is not there."""
        if self.chosen_images:
            self.note("Labels for other images than those given, left out", [f"{place}: {image_name}"])
        else:
            self.reject(place, f"there is no image '{image_name}'. Put it with the others, or correct its name.")

    def open(self, index: int, split: str | None = None) -> LabelledImage | None:
        """Mark an image as labelled, and read its size. None if it is damaged and the user asked to go on."""
        if index not in self.images and index not in self.unreadable:
            name, path, declared, _ = self.files[index]
            try:
                self.images[index] = LabelledImage(name, path, *_checked_size(path), split=declared or split)
            except SkyspotError:
                if not self.options.skip_bad:
                    raise
                self.unreadable.add(index)
                self.note("Damaged images, left out with their labels", [path])
        return self.images.get(index)

    def check_size(self, index: int, width: object, height: object, place: object) -> None:
        """Count an image whose labels were drawn at another size, or before it was turned by its EXIF tag."""
        image = self.images[index]
        try:
            stated = numbers([width, height])
        except BadLabel:
            return  # the size is optional, and only the image's own is used
        if all(stated) and stated != [image.width, image.height]:
            sizes = f"{place} says {width} x {height}, and the image is {image.width} x {image.height}"
            self.note("Images whose labels state another size, so that the boxes may be misplaced", [sizes])

    def update(self, index: int, **fields: Any) -> None:
        self.images[index] = replace(self.images[index], **fields)

    def header(self, index: int) -> SceneHeader:
        if index not in self._headers:
            name, path, *_ = self.files[index]
            with open_scene(path, name=name, bands=self.options.bands, gsd_m=self.options.gsd_m) as scene:
                self._headers[index] = scene.header
        return self._headers[index]

    def add(self, index: int, place: str, parse: Callable[..., Label], *written: Any) -> None:
        """Enter `parse(*written)` as a label of an opened image. `parse` may raise `BadLabel`."""
        try:
            label = parse(*written)
            points = label.points
            if len(points) == 4 and (points[2] < points[0] or points[3] < points[1]):
                raise BadLabel(
                    "the box runs from ({:g}, {:g}) to ({:g}, {:g}), so its width or height is negative. "
                    "Check the order of the numbers.".format(*points)
                )
        except BadLabel as cause:
            self.reject(place, cause)
        else:
            self.labels.append(label)
            self.owners.append(index)
            self.places.append(place)

    def add_all(self, owners: list[int | None], names: list[str], rows: ArrayLike, *, sized: bool = False) -> bool:
        """Enter a whole file of detections at once, which is several times as fast as `add`.

        Each row is a score and then a box (left, top, width, height if `sized`) or four corners. If anything is amiss,
        nothing is entered and the answer is False: go row by row then, which names the fault.
        """
        try:
            values = np.array(rows, float)
        except (TypeError, ValueError, OverflowError):
            return False
        if None in owners or values.shape[1:] not in ((5,), (9,)) or not np.isfinite(values).all():
            return False
        points = values[:, 1:].reshape(len(values), -1, 2)
        if sized:
            points[:, 1] += points[:, 0]
        if points.shape[1] == 2 and (points[:, 1] < points[:, 0]).any():
            return False
        objects = Detections(boxes_around(points), values[:, 0], corners=points if points.shape[1] == 4 else None)
        self.batches.append((owners, names, objects))
        return True

    def paired(self, sources: Sequence[Path], suffix: str) -> Iterator[tuple[int, Path]]:
        """For formats with one file for each image: open the image of each file in `sources`, and yield both."""
        found: dict[str, Path] = {}
        for source in sources:
            above = "".join(f"{name}/" for name in source.parts[-2:] if source.is_dir() and split_named(name))
            files = files_below(source, [suffix]) if source.is_dir() else [source]
            depth = len(source.parts) if source.is_dir() else -1
            found |= {above + "/".join((*file.parts[depth:-1], file.stem)): file for file in files}
        alone = len(found) == len(self.files) == 1 and sources[0].is_file()
        owners = dict.fromkeys(found, 0) if alone else self.names.match(found, sources[0])
        orphans = [file for key, file in found.items() if key not in owners and file.stem.lower() not in NOT_LABELS]
        self.note("Label files with no image, left out", orphans)
        for key, index in owners.items():
            if self.open(index):
                yield index, found[key]


def _checked_size(path: Path) -> tuple[int, int]:
    """A file that was cut short still has a good header, so look at its end too, rather than fail in mid-training."""
    width, height = image_size(path)
    if ending := LAST_BYTES.get(path.suffix.lower()):
        with path.open("rb") as file:
            file.seek(-len(ending), 2)
            whole = file.read() == ending
        if not whole:  # some cameras append data of their own, so only decoding can tell
            with open_scene(path) as scene:
                scene.read(Window(0, height - 1, width, 1))
    return width, height
