"""Labelled imagery, whatever format it came in."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.names import meant_by
from skyspot.formats.text import listed
from skyspot.geometry import NO_CLASS, Detections, Flag

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
NOT_KEPT = -2


def usual_spelling(word: str) -> str:
    """A word in lower case, and as it is in `SPLITS` if it is another spelling of one."""
    return SPLIT_SPELLINGS.get(word.lower(), word.lower())


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """One scene and its labels, in scene pixels of the EXIF-corrected frame.

    Attributes:
        name: The path below the data set's common folder, with forward slashes.
        objects: As written, so they may reach past the scene's edge. Flagged rows are among them.
        area: The labelled ground, or None for all of it. Pixels outside it are neither learnt nor scored.
        split: One of `SPLITS`, where the data set declares it.
        gsd_m: Metres per pixel, where the labels state it.
    """

    name: str
    path: Path
    width: int
    height: int
    objects: Detections = field(default_factory=Detections)
    area: shapely.Geometry | None = None
    split: str | None = None
    gsd_m: float | None = None

    @property
    def ground(self) -> shapely.Geometry:
        """The labelled ground as a shape, even where that is the whole scene."""
        return shapely.box(0, 0, self.width, self.height) if self.area is None else self.area

    @property
    def target_count(self) -> int:
        """How many of the labels are ordinary objects, to be learnt and scored."""
        return len(self.objects) - int(np.count_nonzero(self.objects.flags))

    def within(self, area: shapely.Geometry) -> "LabelledImage":
        """Keep to `area`. A label centred outside it stays only if it reaches in, and is then flagged as cut."""
        objects = self.objects
        shapely.prepare(area)
        inside = shapely.intersects_xy(area, objects.centers.clip(0, (self.width, self.height)))
        shrunk = objects.boxes + np.array([0.1, 0.1, -0.1, -0.1])  # so that touching does not count
        reaching = shapely.intersects(area, shapely.box(*shrunk.T))
        flags = objects.flags | np.where(inside | (objects.labels == NO_CLASS), 0, Flag.CUT)
        return replace(self, area=area, objects=objects.replace(flags=flags)[inside | reaching])


@dataclass(frozen=True)
class Fault:
    """One kind of thing that reading left out or changed, with how often and the first few places."""

    reason: str
    count: int
    places: tuple[str, ...]

    def __str__(self) -> str:
        more = ", …" if self.count > len(self.places) else ""
        return f"{self.reason}: {self.count:,} ({', '.join(self.places)}{more})"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images that share a list of classes.

    Attributes:
        oblique: The views have an "up", so they must not be turned upside down.
        points: The labels were points, and are now boxes of the chosen size.
        rotated: The labels as written are plainly rotated, whether or not their corners were kept.
        protocol: The name of the scoring protocol that is official for this layout.
        sources: The files or folders that the labels came from.
        written: How many labels the files hold under each class name, before any was set aside.
        unlabelled: The images that were found but left out: with no labels, outside the labelled area or damaged.
        aliases: The class index that each written name became.
        image_ids, class_ids: COCO's id for each image name, and its class name for each id. Results refer to them.
    """

    classes: tuple[str, ...]
    images: tuple[LabelledImage, ...]
    format: str
    oblique: bool = False
    points: bool = False
    rotated: bool = False
    protocol: str | None = None
    sources: tuple[Path, ...] = ()
    written: Mapping[str, int] = field(default_factory=dict)
    unlabelled: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    aliases: Mapping[str, int] = field(default_factory=dict)
    image_ids: Mapping[str, str] = field(default_factory=dict)
    class_ids: Mapping[str, str] = field(default_factory=dict)

    @property
    def target_count(self) -> int:
        return sum(image.target_count for image in self.images)

    @property
    def oriented(self) -> bool:
        return any(image.objects.corners is not None for image in self.images)

    def with_images(self, images: Iterable[LabelledImage]) -> "Dataset":
        return replace(self, images=tuple(images))

    def class_index(self, name: str) -> int:
        """The class that a model or a file of detections means, or `NO_CLASS`. Case and punctuation may differ."""
        known = {**self.aliases, **{own: index for index, own in enumerate(self.classes)}}
        alike = sorted({known[other] for other in meant_by(name, known)})
        if len(alike) > 1:
            raise SkyspotError(
                f"The detections' class {name} could be any of {listed(self.classes[index] for index in alike)}. "
                f"Say which with --rename OLD={name}."
            )
        return alike[0] if alike else NO_CLASS

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """Number the labels by another list of classes, matched by name. Those of other classes are left out."""
        matches = (meant_by(name, classes) for name in self.classes)
        mapped = [classes.index(alike[0]) if len(alike) == 1 else NOT_KEPT for alike in matches]
        lookup = np.array([*mapped, NO_CLASS])  # NO_CLASS, being -1, picks the last
        images, dropped = [], 0
        for image in self.images:
            labels = lookup[image.objects.labels]
            dropped += int(np.count_nonzero(labels == NOT_KEPT))
            images.append(replace(image, objects=image.objects.replace(labels=labels)[labels != NOT_KEPT]))
        if dropped:
            others = listed(name for name, index in zip(self.classes, mapped, strict=True) if index == NOT_KEPT)
            log.warning(
                f"{dropped:,} labels are left out, since their classes ({others}) are not among {listed(classes)}."
            )
        aliases = {name: mapped[index] for name, index in self.aliases.items() if mapped[index] != NOT_KEPT}
        return replace(self, classes=tuple(classes), images=tuple(images), aliases=aliases)

    def declared(self, split: str | None) -> "Dataset":
        """The images that the data set's own lists or folders put in `split`."""
        return self.with_images(image for image in self.images if image.split == split)
