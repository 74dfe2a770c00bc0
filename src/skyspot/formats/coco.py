"""COCO: one JSON file of images, categories and annotations; and its list of results."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.classes import IGNORE_CLASS
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.folders import split_of_file
from skyspot.formats.label_files import with_stems
from skyspot.formats.names import ImageNames
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import (
    BadLabel,
    as_text,
    box_from_size,
    is_set,
    numbers,
    read_json,
    with_rotation,
    write_lines,
)
from skyspot.geometry import NO_CLASS, Detections, Flag

log = logging.getLogger(__name__)

Record = dict[str, Any]


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    for path in sources:
        document = read_json(path)
        categories = _by_id(document, "categories", "name", path)
        classes = {key: str(category["name"]).strip() for key, category in categories.items()}
        # Roboflow lists the heading of its classes as one of them. It becomes a class only if a label has it.
        headings = {str(item.get("supercategory")) for item in categories.values()}
        listed = (
            name
            for key, name in classes.items()
            if name not in headings or categories[key].get("supercategory") != "none"
        )
        sheet.classes = tuple(dict.fromkeys([*sheet.classes, *listed]))
        sheet.class_ids |= classes
        images = _by_id(document, "images", "file_name", path)
        owners = _open_images(sheet, images, path, len(sources) > 1)
        for number, record in enumerate(_records(document, "annotations", path), 1):
            place, key = f"{path}, annotation {number}", as_text(record.get("image_id"))
            if key in owners:
                sheet.add(owners[key], place, _parse, record, classes, sheet.options.oriented)
            elif key in images:
                sheet.note("Labels of images that are absent, left out", [place])
            else:
                sheet.reject(place, f"image_id {key:.40} is not among the file's images. Add it, or correct the id.")


def read_results(sheet: Sheet, path: Path, dataset: Dataset) -> None:
    """Read a list of results, or a whole COCO file whose annotations have scores."""
    document = read_json(path)
    if isinstance(document, dict):
        records = _records(document, "annotations", path)
        names = {key: str(image["file_name"]) for key, image in _by_id(document, "images", "file_name", path).items()}
        classes = {key: str(item["name"]) for key, item in _by_id(document, "categories", "name", path).items()}
    else:
        records = _records({"results": document}, "results", path)
        # The files of several splits may each count their images from 1. Results are then for the validation part.
        images = sorted(dataset.images, key=lambda image: image.split == "val")
        names = {dataset.image_ids[image.name]: image.name for image in images if image.name in dataset.image_ids}
        classes = dict(dataset.class_ids) or {str(number): name for number, name in enumerate(dataset.classes, 1)}

    if not names and not all("file_name" in at or isinstance(at.get("image_id"), str) for at in records):
        raise SkyspotError(
            f"{path} knows images by number, but the labels are not COCO and give them none. Read the COCO labels "
            "that these results were made for (--format coco, or that file as DATA), or add `file_name` to each result."
        )
    if isinstance(document, list) and not dataset.class_ids and any("category_name" not in at for at in records):
        log.warning(f"{path}: the labels have no category ids, so 1 is taken as '{dataset.classes[0]}', and so on.")
    written = [_image_name(record, names) for record in records]
    owners = sheet.names.match(written, path)
    class_names = [_class_name(record, classes) for record in records]
    boxes = [record.get("bbox") for record in records]
    if not sheet.options.oriented and all(class_names) and all(type(box) is list and len(box) == 4 for box in boxes):
        rows: list[Any] = [(record.get("score"), *record["bbox"]) for record in records]
        if sheet.add_all([owners.get(name) for name in written], class_names, rows, sized=True):
            return
    for number, (record, name) in enumerate(zip(records, written, strict=True), 1):
        if name in owners:
            sheet.add(owners[name], f"{path}, result {number}", _parse_result, record, classes, sheet.options.oriented)
        else:
            sheet.reject_absent(f"{path}, result {number}", name)


def write(images: Iterable[LabelledImage], classes: Sequence[str], out: Path, *, scored: bool) -> None:
    """Write the JSON file `out`: labels or, if `scored`, a list of results, which also name their image and class."""
    if scored:
        write_lines(out, _result_lines(images, classes))
        return
    entries: list[Record] = []
    records: list[Record] = []
    for number, image in enumerate(images, 1):
        entries.append({"id": number, "file_name": image.name, "width": image.width, "height": image.height})
        objects = image.objects
        rows = zip(_shapes(objects), objects.labels.tolist(), objects.flags.tolist(), objects.areas, strict=True)
        for shape, label, flags, area in rows:
            ids = {"id": len(records) + 1, "image_id": number, "category_id": label % (len(classes) + 1) + 1}
            marks = {"area": round(area, 3), "iscrowd": int(label == NO_CLASS or flags & Flag.CROWD > 0)}
            records.append(ids | shape | marks | ({"difficult": 1} if flags & (Flag.DIFFICULT | Flag.CUT) else {}))
    regions = [IGNORE_CLASS] if any(record["category_id"] > len(classes) for record in records) else []
    categories = [{"id": number, "name": name} for number, name in enumerate([*classes, *regions], 1)]
    document = {"info": {}, "licenses": [], "images": entries, "categories": categories, "annotations": records}
    write_lines(out, [json.dumps(document)])


def _result_lines(images: Iterable[LabelledImage], classes: Sequence[str]) -> Iterator[str]:
    """An image's id is its stem, and a number where the stem is one, as in COCO's own files."""
    yield "["
    separator = ""
    stems: dict[int, str] = {}
    for stem, image in with_stems(images):
        numbered = stem.isdecimal() and stems.setdefault(int(stem), stem) == stem
        known = {"image_id": int(stem) if numbered else stem, "file_name": image.name}
        objects = image.objects
        for shape, label, score in zip(_shapes(objects), objects.labels.tolist(), objects.scores, strict=True):
            found = {"category_id": label + 1, "category_name": classes[label], "score": round(score, 6)}
            yield separator + json.dumps(known | found | shape)
            separator = ","
    yield "]"


def _shapes(objects: Detections) -> Iterator[Record]:
    for row, box in enumerate(np.hstack([objects.boxes[:, :2], objects.sizes]).round(3)):
        outline = {} if objects.corners is None else {"segmentation": [objects.corners[row].round(3).ravel().tolist()]}
        yield {"bbox": box.tolist(), **outline}


def _open_images(sheet: Sheet, images: Mapping[str, Record], path: Path, one_of_several: bool) -> dict[str, int]:
    """The index of each image that is present, by its id."""
    split = split_of_file(path) if one_of_several else None
    of_split = {index: file for index, file in enumerate(sheet.files) if split and file.split == split}
    names = ImageNames(of_split) if of_split else sheet.names
    found = names.match((str(image["file_name"]) for image in images.values()), path)
    owners = {}
    for key, image in images.items():
        if (index := found.get(str(image["file_name"]))) is None:
            sheet.reject_absent(f"{path}, image {key}", image["file_name"])
        elif opened := sheet.open(index, split):
            owners[key] = index
            sheet.image_ids[opened.name] = key
            sheet.check_size(index, image.get("width"), image.get("height"), f"{path}, image {key}")
    return owners


def _records(document: Any, key: str, path: Path) -> list[Record]:
    records = document.get(key) if isinstance(document, dict) else None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise SkyspotError(f"{path} is not a COCO file: it has no list of `{key}`. Export it again as COCO.")
    return records


def _by_id(document: Any, key: str, needed: str, path: Path) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for number, record in enumerate(_records(document, key, path), 1):
        if record.get("id") is None or record.get(needed) in (None, ""):
            raise SkyspotError(f"{path}: entry {number} of `{key}` lacks its `id` or `{needed}`. Add it.")
        if found.setdefault(as_text(record["id"]), record)[needed] != record[needed]:
            raise SkyspotError(f"{path}: two of the `{key}` have the id {record['id']}. Give each its own.")
    return found


def _image_name(record: Record, names: Mapping[str, str]) -> str:
    """Where the labels give images no ids, a result's id is its image's stem."""
    key = as_text(record.get("image_id"))
    return str(record.get("file_name") or (names.get(key, f"id {key}") if names else key))


def _class_name(record: Record, classes: Mapping[str, str]) -> str:
    return str(record.get("category_name") or classes.get(as_text(record.get("category_id")), ""))


def _parse(record: Record, classes: Mapping[str, str], oriented: bool) -> Label:
    if not (name := _class_name(record, classes)):
        raise BadLabel(f"category_id {record.get('category_id')!s:.40} is not among the categories. Correct the id.")
    box, parts = record.get("bbox"), record.get("segmentation")
    outlined = isinstance(parts, list) and all(isinstance(part, list) and len(part) % 2 == 0 for part in parts)
    points: Sequence[float]
    if (oriented or not box) and outlined and sum(map(len, parts or ())) >= 6:
        points = numbers([value for part in parts or () for value in part])
    elif isinstance(box, list) and len(box) == 4:
        attributes = record.get("attributes")
        rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
        points = with_rotation(box_from_size(*numbers(box)), rotation)
    else:
        raise BadLabel(f"bbox is {box!r:.60}. Write it as [x, y, width, height].")
    crowd = Flag.CROWD if is_set(record.get("iscrowd")) else 0
    difficult = Flag.DIFFICULT if is_set(record.get("difficult")) or is_set(record.get("ignore")) else 0
    area = numbers([record["area"]])[0] if record.get("area") else math.nan
    return Label(name, points, crowd | difficult, area=area)


def _parse_result(record: Record, classes: Mapping[str, str], oriented: bool) -> Label:
    if "score" not in record:
        raise BadLabel("the result has no `score`. Give a file of detections, not of labels.")
    label = _parse(record, classes, oriented)
    return Label(label.name, label.points, score=numbers([record["score"]])[0])
