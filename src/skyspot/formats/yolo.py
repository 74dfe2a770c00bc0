"""YOLO: a text file for each image, with lines of a class index and then a box or corners, as fractions."""

import logging
import os
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.formats.classes import MAX_CLASSES
from skyspot.formats.dataset import SPLITS, LabelledImage, usual_spelling
from skyspot.formats.folders import files_below, first_split, named_images, split_named
from skyspot.formats.label_files import with_stems
from skyspot.formats.names import ImageFile
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import TOO_DEEP, BadLabel, numbers, read_lines, read_text, spell, write_lines
from skyspot.geometry import NO_CLASS, clip_boxes
from skyspot.imagery import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "data.yaml")
LARGEST_FRACTION = 2  # corners may lie outside the image, but a label in pixels lies much further out


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    """`sources` is one `data.yaml`, whose images the sheet already lists, or else folders of label files."""
    if sources[0].suffix.lower() in YAML_SUFFIXES:
        sheet.classes = _class_names(sources[0])
        found = ((index, _label_path(file.path)) for index, file in enumerate(sheet.files))
        pairs = [(index, path) for index, path in found if path and sheet.open(index)]
    else:
        candidates = (folder / name for folder in (sources[0], *sources[0].parents[:2]) for name in NAME_FILES)
        if names_file := next((path for path in candidates if path.is_file()), None):
            sheet.classes = _class_names(names_file)
            log.info(f"Class names are from {names_file}.")
        else:
            log.warning(f"There is no classes.txt or data.yaml beside {sources[0]}, so classes are named by number.")
        pairs = list(sheet.paired(sources, ".txt"))
    for index, path in pairs:
        for place, line in read_lines(path):
            sheet.add(index, place, _parse, line, sheet.images[index], sheet.classes)


def listed_images(path: Path) -> list[ImageFile]:
    """The images that a `data.yaml` puts in its splits."""
    settings = _read_yaml(path)
    indices: dict[Path, int] = {}
    members: dict[str, list[int]] = {split: [] for split in SPLITS}
    for split in SPLITS:
        entries = settings.get(split) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            source = _locate_split(str(entry), path, settings.get("path"))
            if source is None and split == "test":
                log.warning(f"{path}: the test images, {entry}, are not there.")
            elif source is None:
                raise SkyspotError(f"{path}: the {split} images, {entry}, are not there. Correct `{split}` or `path`.")
            else:
                members[split] += [indices.setdefault(image, len(indices)) for image in _images_of(source, path)]
    if not indices:
        raise SkyspotError(f"{path} names no images. Set `train` and `val` to folders of images, or lists of them.")
    splits, repeated = first_split(members)
    files = named_images(list(indices), [splits[index] for index in indices.values()])
    return [file._replace(in_two_splits=index in repeated) for index, file in enumerate(files)]


def write(images: Iterable[LabelledImage], classes: Sequence[str], out: Path, *, scored: bool) -> None:
    """Fill the folder `out` with `classes.txt` and a file for each image. YOLO has no flags and no ignore regions."""
    write_lines(out / "classes.txt", (" ".join(name.split()) for name in classes))
    for stem, image in with_stems(images):
        if stem.casefold() == "classes":
            raise SkyspotError(f"The labels of {image.name} would replace classes.txt. Rename that image.")
        objects = image.objects[image.objects.labels != NO_CLASS]
        objects = objects.replace(boxes=clip_boxes(objects.boxes, (0, 0, image.width, image.height)))
        pairs = np.stack([objects.centers, objects.sizes], axis=1) if objects.corners is None else objects.corners
        rows = zip(objects.labels, pairs / (image.width, image.height), objects.scores, strict=True)
        lines = [f"{label} {spell([*at.flat, score] if scored else at.flat, decimals=8)}" for label, at, score in rows]
        write_lines(out / f"{stem}.txt", lines)


def write_settings(path: Path, classes: Sequence[str], folders: dict[str, str]) -> None:
    """Write a `data.yaml` that names a folder of images for each split."""
    settings = folders | {"names": dict(enumerate(classes))}
    write_lines(path, yaml.safe_dump(settings, allow_unicode=True, sort_keys=False).splitlines())


def _parse(line: str, image: LabelledImage, classes: Sequence[str]) -> Label:
    index, *values = numbers(line.split())
    if len(values) in (5, 9) and 0 <= values[-1] <= 1:  # a score, as saved predictions have, and not an angle
        values.pop()
    if len(values) < 4 or len(values) % 2:
        raise BadLabel(f"{len(line.split())} fields, where YOLO has 5, or 9 if oriented. Write class x y width height.")
    if not (index.is_integer() and 0 <= index < (len(classes) or MAX_CLASSES)):
        raise BadLabel(
            f"there is no class {index:g}, since classes count from 0 to {(len(classes) or MAX_CLASSES) - 1}. "
            "Correct the label, or add the class to the names."
        )
    if (largest := max(map(abs, values))) > LARGEST_FRACTION:
        raise BadLabel(
            f"a coordinate is {largest:g}, but YOLO labels are fractions from 0 to 1. If these are pixels, divide x "
            f"and width by the image's width ({image.width}), and y and height by its height ({image.height})."
        )
    if len(values) == 4:
        x, y, width, height = values
        values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    points = [value * (image.height if place % 2 else image.width) for place, value in enumerate(values)]
    return Label(classes[int(index)] if classes else str(int(index)), points)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_text(path), yaml.BaseLoader)  # all text, so that a class `no` or `007` stays so
    except yaml.YAMLError as error:
        raise SkyspotError(f"{path} is not valid YAML. Mend it here:\n{error}") from None
    except RecursionError:
        raise SkyspotError(f"{path} {TOO_DEEP}") from None
    if not isinstance(settings, dict):
        raise SkyspotError(f"{path} is not a YOLO data file. It needs `train`, `val` and `names`.")
    settings = {usual_spelling(key): value for key, value in settings.items() if value not in ("", "null", "~")}
    for key in (*SPLITS, "path", "names"):
        value = settings.get(key, "")
        if not all(isinstance(item, str) for item in (value.values() if isinstance(value, dict) else value)):
            raise SkyspotError(f"{path}: `{key}` is nested too deeply. Give it text, or a plain list.")
    if "kpt_shape" in settings:
        raise SkyspotError(f"{path} describes keypoints, which would be misread as outlines. Export boxes instead.")
    return settings


def _class_names(path: Path) -> tuple[str, ...]:
    is_yaml = path.suffix.lower() in YAML_SUFFIXES
    names = (
        _read_yaml(path).get("names") if is_yaml else [line for line in read_text(path).splitlines() if line.strip()]
    )
    if isinstance(names, dict) and names.keys() == set(map(str, range(len(names)))):
        names = [names[str(index)] for index in range(len(names))]
    if not (isinstance(names, list) and names and all(names)):
        raise SkyspotError(f"{path} does not name every class. List the names, or number them from 0 with no gap.")
    return tuple(names)


def _locate_split(entry: str, settings_file: Path, base: object) -> Path | None:
    folder, root = settings_file.parent, user_path(_with_slashes(str(base or ".")))
    # Roboflow writes `../train/images` for a folder beside the file, and another data set may lie at that very path.
    if not base and (beside := folder / entry.removeprefix("../")).exists():
        return beside
    return _locate(entry, (folder / root, folder, folder.parent / root))


def _locate(written: str, folders: Sequence[Path]) -> Path | None:
    """A path may begin with folders that only its author's machine had. Those are dropped, unless they name a split."""
    parts = user_path(_with_slashes(written)).as_posix().split("/")
    droppable = list(takewhile(lambda part: not split_named(part), parts[:-1]))
    candidates = (folder / "/".join(parts[start:]) for start in range(len(droppable) + 1) for folder in folders)
    return next(filter(os.path.exists, candidates), None)


def _with_slashes(written: str) -> str:
    return written.strip().replace("\\", "/")


def _images_of(source: Path, settings_file: Path) -> list[Path]:
    if source.is_dir():
        return files_below(source, IMAGE_SUFFIXES)
    images, folders = [], [folder for path in (source, settings_file) for folder in (path.parent, path.parent.parent)]
    for place, line in read_lines(source):
        if (image := _locate(line, folders)) is None:
            raise SkyspotError(f"{place}: there is no image {line}. Correct the line, or remove it.")
        images.append(image)
    return images


def _label_path(image: Path) -> Path | None:
    """Under `labels` in place of the last folder named `images`, or else beside the image."""
    beside = image.with_suffix(".txt")
    above, found, below = f"/{beside.as_posix()}".rpartition("/images/")
    candidates = [Path(f"{above}/labels/{below}"[1:]), beside] if found else [beside]
    return next((path for path in candidates if path.is_file()), None)
