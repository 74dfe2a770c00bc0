"""CSV text that is safe to open in a spreadsheet, which runs any cell that starts like a formula."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path

from skyspot.errors import SkyspotError

FORMULA = re.compile(r"(?!-[\d.]+\Z)'*[=+\-@\t\r]")  # a negative number is not one
NEEDS_QUOTES = re.compile(r'[,;"\t\r\n]')  # some spreadsheets split at semicolons and tabs, and would run what follows
LONGEST_CELL = 2**31 - 1  # a ragged footprint exceeds the csv module's default


def unguard(cell: str) -> str:
    """The text that `format_cell` was given, from a cell that a CSV reader has unquoted."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


@lru_cache(maxsize=256)
def format_cell(text: str) -> str:
    """Quote text where needed, and put an apostrophe before any that would be taken for a formula."""
    cell = f"'{text}" if FORMULA.match(text) else text
    return '"' + cell.replace('"', '""') + '"' if NEEDS_QUOTES.search(cell) else cell


def write_rows(path: Path, names: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a table. None is a blank."""
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in chain([names], rows):
            cells = (format_cell(cell) if isinstance(cell, str) else "" if cell is None else str(cell) for cell in row)
            file.write(",".join(cells) + "\n")


def read_rows(path: Path, required: Sequence[str]) -> Iterator[list[str]]:
    """Read back what `write_rows` wrote: the column names, and then each row."""
    csv.field_size_limit(LONGEST_CELL)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file)
            names = next(reader, [])
            if missing := [name for name in required if name not in names]:
                raise ValueError(f"its first line names no column '{missing[0]}'")
            yield names
            for row in filter(any, reader):
                if len(row) != len(names):
                    raise ValueError(f"line {reader.line_num} has {len(row)} cells for {len(names)} columns")
                yield [unguard(cell) for cell in row]
    except (OSError, ValueError, csv.Error) as error:
        raise SkyspotError(
            f"{path} is no longer as skyspot wrote it: {error}. Save it as UTF-8 with commas, under its first header."
        ) from error
