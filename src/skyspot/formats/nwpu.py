"""NWPU VHR-10: a text file for each image, with lines of `(x1,y1),(x2,y2),class`."""

from collections.abc import Sequence
from pathlib import Path

from skyspot.formats.folders import NEGATIVE_FOLDER
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import BadLabel, numbers, read_lines, split_fields

CLASSES = (
    "airplane", "ship", "storage tank", "baseball diamond", "tennis court", "basketball court", "ground track field",
    "harbor", "bridge", "vehicle",
)  # fmt: skip


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    sheet.classes = CLASSES
    for index, path in sheet.paired(sources, ".txt"):
        for place, line in read_lines(path):
            sheet.add(index, place, _parse, line)
    for index, file in enumerate(sheet.files):
        if file.path.parent.name == NEGATIVE_FOLDER:
            sheet.open(index)


def _parse(line: str) -> Label:
    fields = split_fields(line)
    if len(fields) != 5:
        raise BadLabel(f"{line!r:.60} is not an NWPU label. Write it as (x1,y1),(x2,y2),class.")
    *box, number = numbers([field.strip("() ") for field in fields])
    if number not in range(1, len(CLASSES) + 1):
        raise BadLabel(f"there is no class {number:g}. NWPU's classes are 1 to {len(CLASSES)}.")
    return Label(CLASSES[int(number) - 1], box)
