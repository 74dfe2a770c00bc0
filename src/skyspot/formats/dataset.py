"""Labelled imagery, whatever format it came in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely

from skyspot.geometry import Detections

SPLITS = ("train", "val", "test")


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
        written: How many labels the files hold under each class name, before any was set aside.
        unlabelled: The images that were found but left out, because nothing says that they were labelled.
        image_ids, class_ids: COCO's ids, by name. Result files refer to them.
    """

    classes: tuple[str, ...]
    images: tuple[LabelledImage, ...]
    format: str
    oblique: bool = False
    points: bool = False
    rotated: bool = False
    protocol: str | None = None
    written: Mapping[str, int] = field(default_factory=dict)
    unlabelled: tuple[str, ...] = ()
    faults: tuple[Fault, ...] = ()
    image_ids: Mapping[str, int | str] = field(default_factory=dict)
    class_ids: Mapping[str, int | str] = field(default_factory=dict)

    @property
    def target_count(self) -> int:
        return sum(image.target_count for image in self.images)

    def with_images(self, images: Iterable[LabelledImage]) -> "Dataset":
        return replace(self, images=tuple(images))

    def declared(self, split: str | None) -> "Dataset":
        """The images that the data set's own lists or folders put in `split`."""
        return self.with_images(image for image in self.images if image.split == split)
