"""What the writers of one label file for each image share."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from skyspot.errors import SkyspotError
from skyspot.formats.classes import IGNORE_CLASS
from skyspot.formats.dataset import LabelledImage
from skyspot.geometry import Detections


def with_stems(images: Iterable[LabelledImage]) -> Iterator[tuple[str, LabelledImage]]:
    """Each image after its name without the suffix, which these formats know it by. Its folders are kept."""
    owners: dict[str, str] = {}
    for image in images:
        name = PurePosixPath(image.name)
        stem = "/".join(part for part in (*name.parent.parts, name.stem) if part not in ("/", ".."))
        if owners.setdefault(stem.casefold(), image.name) != image.name:
            raise SkyspotError(
                f"{owners[stem.casefold()]} and {image.name} would share one label file in this format. "
                "Rename one of them, or write CSV."
            )
        yield stem, image


def class_names(objects: Detections, classes: Sequence[str]) -> list[str]:
    """Each object's class. An ignore region gets a name that reads back as one."""
    return [classes[label] if label >= 0 else IGNORE_CLASS for label in objects.labels.tolist()]
