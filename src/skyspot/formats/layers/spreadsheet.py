"""CSV text that is safe to open in a spreadsheet, which runs any cell that starts like a formula."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guard(text: str) -> str:
    """Put an apostrophe before text that would be taken for a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def unguard(cell: str) -> str:
    """The text that `guard` was given."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_rows(path: Path, names: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write a small table. None is a blank."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(guard, names))
        writer.writerows([guard(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
