"""DOTA: a text file for each image, with lines of four corners, class and difficulty; and its result files."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import LabelledImage
from skyspot.formats.label_files import class_names, with_stems
from skyspot.formats.names import plain
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import BadLabel, is_set, numbers, read_lines, spell, write_lines
from skyspot.geometry import Flag

CLASSES = (
    "plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship",
    "tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor", "swimming-pool",
    "helicopter", "container-crane", "airport", "helipad",
)  # fmt: skip
FIRST_VERSION_CLASSES = CLASSES[:15]
VERSIONS = (FIRST_VERSION_CLASSES, CLASSES[:16], CLASSES)  # 1.0, 1.5 and 2.0
HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:\s*(.*)", re.IGNORECASE)


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    sheet.class_order = CLASSES
    for index, path in sheet.paired(sources, ".txt"):
        for place, line in read_lines(path):
            if not (header := HEADER.match(line)):
                sheet.add(index, place, _parse, line)
            elif header[1].lower() == "gsd" and re.fullmatch(r"\d*\.?\d+", header[2]):  # it may be `null`
                sheet.update(index, gsd_m=float(header[2]) or None)


def task_of(path: Path) -> int | None:
    """1 for a file of oriented results, 2 for one of upright results."""
    match = re.match(r"task([12])_.", path.stem, re.IGNORECASE)
    return int(match[1]) if match else None


def read_results(sheet: Sheet, files: Sequence[Path]) -> None:
    """Read one task's files."""
    seen: dict[str, Path] = {}
    for path in files:
        name = path.stem.partition("_")[2]
        if seen.setdefault(name, path) != path:
            raise SkyspotError(
                f"{seen[name]} and {path} are results for the same class, and would be scored as one. "
                "Give a folder that holds one submission."
            )
        count = 9 if task_of(path) == 1 else 5
        rows = [(place, line.rsplit(maxsplit=count)) for place, line in read_lines(path)]
        owners = sheet.names.match((unquote(fields[0]) for _, fields in rows), path)
        scenes, values = [owners.get(unquote(fields[0])) for _, fields in rows], [fields[1:] for _, fields in rows]
        if all(len(row) == count for row in values) and sheet.add_all(scenes, [unquote(name)] * len(rows), values):
            continue
        for place, (scene, *fields) in rows:
            if (index := owners.get(unquote(scene))) is None:
                sheet.reject_absent(place, scene)
            else:
                sheet.add(index, place, _parse_result, unquote(name), fields, count)


def write(images: Iterable[LabelledImage], classes: Sequence[str], out: Path, *, scored: bool) -> None:
    """Fill the new folder `out` with a file for each image or, if `scored`, a submission: a file for each class."""
    words = [re.sub(r"\s+", "-", name) for name in classes]
    if len({word.casefold() for word in words}) < len(words):
        raise SkyspotError("Two class names differ only in spaces, hyphens or case, which DOTA loses. Rename one.")
    out.mkdir(parents=True, exist_ok=True)
    if scored:
        _write_results(images, words, out)
        return
    for stem, image in with_stems(images):
        objects = image.objects
        header = [] if image.gsd_m is None else ["imagesource:unknown", f"gsd:{spell([image.gsd_m], decimals=12)}"]
        rows = zip(objects.outlines.reshape(-1, 8).tolist(), class_names(objects, words), objects.flags, strict=True)
        lines = [f"{spell(at)} {name} {2 if flags & Flag.CUT else min(flags, 1)}" for at, name, flags in rows]
        write_lines(out / f"{stem}.txt", header + lines)


def _write_results(images: Iterable[LabelledImage], words: list[str], out: Path) -> None:
    # The official scorer wants a file for each of its classes, in its own spelling, even an empty one.
    official = {plain(name): name for name in CLASSES}
    respelt = [official.get(plain(word), word) for word in words]
    required = next((version for version in VERSIONS if set(respelt) <= set(version)), ())
    if required and len(set(respelt)) == len(words):
        words = respelt
    names = [_escaped(word, r'[%/\\:*?"<>|\x00-\x1f]') for word in (*words, *required)]
    task = 2
    for stem, image in with_stems(images):
        scene = _escaped(stem, r"[\s%#]")
        task = 2 if image.objects.corners is None else 1
        for label in np.unique(image.objects.labels):
            objects = image.objects[image.objects.labels == label]
            places = objects.boxes if objects.corners is None else objects.corners.reshape(-1, 8)
            lines = (f"{scene} {score:.6f} {spell(at)}" for score, at in zip(objects.scores, places, strict=True))
            write_lines(out / f"Task{task}_{names[label]}.txt", lines, "a")
    for name in names:
        (out / f"Task{task}_{name}.txt").touch()


def _escaped(text: str, unsafe: str) -> str:
    return re.sub(unsafe, lambda match: quote(match[0], safe=""), text)


def _parse(line: str) -> Label:
    fields = line.split()
    if len(fields) < 9:
        raise BadLabel(f"{len(fields)} fields, where DOTA has 9 or 10. Write x1 y1 x2 y2 x3 y3 x4 y4 class difficult.")
    words = fields[8:]
    difficult = words.pop() if len(words) > 1 and re.fullmatch(r"-?[\d.]+", words[-1]) else "0"
    flag = Flag.CUT if difficult == "2" else Flag.DIFFICULT if is_set(difficult) else 0
    return Label(" ".join(words), numbers(fields[:8]), flag)


def _parse_result(name: str, fields: list[str], count: int) -> Label:
    if len(fields) != count:
        raise BadLabel(f"{len(fields) + 1} fields, where this task has {count + 1}. Write scene, score, coordinates.")
    score, *points = numbers(fields)
    return Label(name, points, score=score)
