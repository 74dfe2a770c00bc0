"""Read anyone's detections for a data set: CSV, map layers, COCO results, and DOTA's and VisDrone's result files."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.formats import coco, csv_labels, dota, vector, visdrone
from skyspot.formats.assembly import to_objects
from skyspot.formats.dataset import Dataset
from skyspot.formats.folders import files_below
from skyspot.formats.layout import file_format, text_format
from skyspot.formats.names import ImageFile, plain
from skyspot.formats.options import ReadOptions
from skyspot.formats.sheet import Sheet
from skyspot.formats.text import check_file, listed
from skyspot.geometry import Detections, boxes_around
from skyspot.geometry.detections import by_image
from skyspot.geometry.polygons import crosses_itself

log = logging.getLogger(__name__)

# A detector may well miss everything in this share of the images, or in images that hold this many objects in all.
USUAL_BLANK_SHARE, USUAL_BLANK_OBJECTS = 0.1, 10


def read_detections(path: str | Path, dataset: Dataset) -> dict[str, Detections]:
    """Each image's detections by its name: in scene pixels, in the data set's classes, in the file's order.

    They keep their corners only if the data set is oriented.
    """
    path, oriented = user_path(path), dataset.oriented
    options = ReadOptions(
        oriented=oriented, point_size=f"{_typical_size_px(dataset):.3f}px" if dataset.points else None
    )
    files = [ImageFile(image.name, image.path) for image in dataset.images]
    sheet = Sheet(files, options, chosen_images=True, scored=True)
    sheet.images = dict(enumerate(dataset.images))
    _read(sheet, path, dataset)

    for fault in sheet.faults:
        log.warning(f"{path}: {fault}")
    if sheet.faults and not (sheet.labels or sheet.batches):
        raise SkyspotError(
            f"{path}: no detection belongs to an image of the data set, such as {files[0].name}. "
            f"{sheet.faults[0]}. Check that both use the same image names."
        )
    batches = [(sheet.owners, [label.name for label in sheet.labels], to_objects(sheet)[0]), *sheet.batches]
    owners = np.array([owner for batch in batches for owner in batch[0]], int)
    objects = Detections.concatenate([batch[2] for batch in batches])
    corners = objects.outlines if oriented else None
    labels = _class_indices([name for batch in batches for name in batch[1]], dataset, path)
    objects = objects.replace(
        boxes=objects.boxes if corners is None else boxes_around(corners), corners=corners, labels=labels
    )
    if corners is not None and (crossed := crosses_itself(corners)).any():
        log.warning(
            f"{path}: detections whose edges cross, so that they overlap little or nothing: {crossed.sum():,}, such "
            f"as one in {files[owners[crossed][0]].name}. Write the corners in order around the edge."
        )
    _warn_of_blank_images(dataset, set(owners.tolist()), path)
    parts = by_image(objects[labels >= 0], owners[labels >= 0], range(len(files)))
    return {files[index].name: part for index, part in parts.items()}


def _read(sheet: Sheet, path: Path, dataset: Dataset) -> None:
    check_file(path)
    if path.is_dir() or path.suffix.lower() == ".txt":
        texts = files_below(path, [".txt"]) if path.is_dir() else [path]
        tasks = {task: [file for file in texts if dota.task_of(file) == task] for task in (1, 2)}
        first, second = (1, 2) if sheet.options.oriented else (2, 1)
        if submission := tasks[first] or tasks[second]:
            dota.read_results(sheet, submission)
        elif texts and text_format(texts) in ("visdrone", None):
            visdrone.read(sheet, [path])
        else:
            raise SkyspotError(
                f"{path} holds neither DOTA's result files (Task1_<class>.txt, Task2_<class>.txt) nor VisDrone's. "
                "Give those, or a CSV file, a map layer or COCO results."
            )
    elif (name := file_format(path)) == "coco":
        coco.read_results(sheet, path, dataset)
    else:
        (csv_labels if name == "csv" else vector).read(sheet, [path])


def _warn_of_blank_images(dataset: Dataset, covered: set[int], path: Path) -> None:
    """Results for only some of a split's images look just like poor recall."""
    splits = {dataset.images[index].split for index in covered}
    due = {index: image for index, image in enumerate(dataset.images) if image.split in splits and image.target_count}
    blank = {image.name: image.target_count for index, image in due.items() if index not in covered}
    if len(blank) > USUAL_BLANK_SHARE * len(due) and sum(blank.values()) > USUAL_BLANK_OBJECTS:
        log.warning(
            f"{path} has no detections for {len(blank):,} of {len(due):,} images with objects ({listed(blank, 3)}). "
            "Where those are scored, their objects count as missed. Check that they were scanned."
        )


def _class_indices(names: list[str], dataset: Dataset, path: Path) -> np.ndarray:
    """Each detection's index among the data set's classes, or `NO_CLASS`."""
    counts = Counter(names)
    indices = {name: 0 if not name and len(dataset.classes) == 1 else dataset.class_index(name) for name in counts}
    unknown = listed(f"'{name}' ({count:,})" for name, count in counts.items() if indices[name] < 0)
    if unknown and max(indices.values()) < 0 and set(map(plain, counts)).isdisjoint(map(plain, dataset.written)):
        raise SkyspotError(
            f"{path}: its classes, {unknown}, are not those of the labels, {listed(dataset.classes)}. "
            "Give the labels the same names with --rename."
        )
    if unknown:
        log.warning(f"{path}: detections of classes that are not scored are left out: {unknown}.")
    return np.array([indices[name] for name in names], int)


def _typical_size_px(dataset: Dataset) -> float:
    return float(np.median(np.concatenate([image.objects.sizes for image in dataset.images])))
