"""What CSV files and vector layers share: columns, found by their usual names."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from skyspot.errors import SkyspotError
from skyspot.formats.names import plain
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import BadLabel, is_set, listed, numbers
from skyspot.geometry import Flag

log = logging.getLogger(__name__)

# Each list is in order of preference, and spelt as `plain` leaves it.
CLASS_COLUMNS = (
    "classname", "class", "labelname", "label", "categoryname", "category", "classes", "labels", "species", "type",
    "classid", "categoryid", "labelid",
)  # fmt: skip
IMAGE_COLUMNS = (
    "image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path", "imageid", "img", "scene",
)  # fmt: skip
SCORE_COLUMNS = ("score", "confidence", "conf", "probability")
FLAG_COLUMNS = {"difficult": Flag.DIFFICULT, "iscrowd": Flag.CROWD}


@dataclass
class Table:
    """Cells as stripped text, by column, and where each row is in its file."""

    path: Path
    columns: dict[str, list[str]]
    places: list[str]

    def find(self, usual: Sequence[str]) -> str | None:
        """The first column that has one of the `usual` names, in any letter case and punctuation."""
        return next((self._by_plain_name[name] for name in usual if name in self._by_plain_name), None)

    def choose(self, usual: Sequence[str], chosen: str | None, option: str) -> str | None:
        """The column that the user named with `option`, where "none" means no column, or else a usual one."""
        if chosen is None:
            return self.find(usual)
        name = chosen if chosen in self.columns else self.find([plain(chosen)])
        if name is None and chosen.lower() != "none":
            raise SkyspotError(f"{option}: {self.path} has no column '{chosen}'. It has {listed(self.columns, 40)}.")
        return name

    def cells(self, name: str | None) -> list[str]:
        """A column's cells, or blanks if there is no such column."""
        return [""] * len(self.places) if name is None else self.columns[name]

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {plain(name): name for name in reversed(self.columns)}


def announce_class_column(table: Table, column: str | None) -> None:
    found = f"classes are from its column '{column}'" if column else "one class, for want of a column"
    log.info(f"{table.path.name}: {found} (--class-column names another).")


class Attributes:
    """All that a table says of each label, but for where it lies."""

    def __init__(self, table: Table, sheet: Sheet, class_columns: Sequence[str] = CLASS_COLUMNS) -> None:
        options = sheet.options
        class_column = table.choose(class_columns, options.class_column, "--class-column")
        score_column = table.find(SCORE_COLUMNS)
        self.images = table.cells(table.choose(IMAGE_COLUMNS, options.image_column, "--image-column"))
        self.names = table.cells(class_column)
        self.scores = table.cells(score_column) if sheet.scored else None
        # Other people's columns may be called `flag` too, so it counts only beside the others that skyspot writes.
        self._flags = table.cells("flag" if {"image", "class", "flag"} <= table.columns.keys() else None)
        self._marks = {
            flag: table.columns[name] for usual, flag in FLAG_COLUMNS.items() if (name := table.find([usual]))
        }

        if sheet.scored and score_column is None:
            log.warning(f"{table.path} has no score column, so every detection counts as equally sure.")
        if not sheet.scored and score_column and options.aoi is None:
            log.warning(
                f"{table.path} has scores, so it holds detections, and each is taken as true. "
                "If only a part was reviewed, name that part with --aoi."
            )
        if not sheet.scored and options.class_column is None:
            announce_class_column(table, class_column)

    def label(self, row: int, points: Sequence[float], flags: int = 0) -> Label:
        if self.scores is not None:
            return Label(self.names[row], points, score=numbers([self.scores[row] or 1])[0])
        flags |= sum(flag for flag, cells in self._marks.items() if is_set(cells[row]))
        if cell := self._flags[row]:
            if not (cell.isdecimal() and len(cell) < 3 and int(cell) <= sum(Flag)):
                raise BadLabel(f"the flag is {cell!r:.40}. Give 0 to {sum(Flag)}, or call that column something else.")
            flags |= int(cell)
        return Label(self.names[row], points, flags)
