"""Label files as text, lines, JSON and numbers, with the limits that they share."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from skyspot.errors import SkyspotError

MAX_FILE_BYTES = 2**30
NO_CONTENT = re.compile(r"[,;\s]*|#[#\s].*|#\D*")
TOO_DEEP = "is nested hundreds of levels deep, which no label file is. Check that it is the right file."


class BadLabel(Exception):
    """The cause and remedy of one faulty label. Whoever catches it knows the place."""


def check_file(path: Path) -> None:
    """Refuse a label file that is absent or past the limit."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise _unreadable(path, error) from None
    if size > MAX_FILE_BYTES:
        raise SkyspotError(
            f"{path} is {size / 2**30:.1f} GiB, and a label file may be {MAX_FILE_BYTES >> 30} GiB at most. "
            "Divide it, for instance into one file for each split."
        )


def read_bytes(path: Path, count: int = -1) -> bytes:
    check_file(path)
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: OSError) -> SkyspotError:
    return SkyspotError(f"{path} could not be read: {error.strerror}. Check the path and its permissions.")


def read_start(path: Path) -> str:
    """Enough of a file to tell its format. It may end in mid-character, or be no text at all."""
    return read_bytes(path, 2**16).decode("utf-8-sig", "replace")


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SkyspotError(f"{path}:{line}: this is not UTF-8 text. Save the file again as UTF-8.") from None


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a `# comment`, stripped, after its place: `file:number`."""
    for number, written in enumerate(read_text(path).splitlines(), 1):
        line = written.strip()
        if not NO_CONTENT.fullmatch(line):
            yield f"{path}:{number}", line


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise SkyspotError(
            f"{path}:{error.lineno}:{error.colno}: this is not valid JSON ({error.msg}). "
            "Mend it there, or export it again."
        ) from None
    except RecursionError:
        raise SkyspotError(f"{path} {TOO_DEEP}") from None
    except ValueError:
        raise SkyspotError(f"{path} has a number with thousands of digits. Check that it is the right file.") from None


def split_fields(line: str) -> list[str]:
    """The fields between commas, or between the semicolons or tabs that a spreadsheet may have put there."""
    separator = ";" if ";" in line else "," if "," in line else "\t"
    return line.replace('"', "").rstrip(",; ").split(separator)


def numbers(values: Sequence[Any]) -> list[float]:
    try:
        found = [*map(float, values)]
        if math.isfinite(sum(found)):
            return found
    except (TypeError, ValueError, OverflowError):
        pass
    if len(values) > 1:  # one by one, to find the culprit
        return [numbers([value])[0] for value in values]
    raise BadLabel(f"{values[0]!r:.40} is not a number. Write plain numbers with a decimal point, such as 12.5.")


def box_from_size(left: float, top: float, width: float, height: float) -> tuple[float, float, float, float]:
    return left, top, left + width, top + height


def turned_corners(x: float, y: float, width: float, height: float, angle: float) -> list[float]:
    """The corners of a box that is turned about its centre (x, y) by `angle` radians, clockwise in the image."""
    along = complex(math.cos(angle), math.sin(angle))
    offsets = [complex(a * width, b * height) / 2 * along for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [value for offset in offsets for value in (x + offset.real, y + offset.imag)]


def with_rotation(box: Sequence[float], degrees: object) -> Sequence[float]:
    """CVAT exports a turned box as it was before the turn, with the angle in an attribute called `rotation`."""
    if not degrees or not (angle := numbers([degrees])[0]):
        return box
    x1, y1, x2, y2 = box
    return turned_corners((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, math.radians(angle))


def as_text(value: object) -> str:
    """An id or a cell. Tools write one id as 7, 7.0 or "7", and a column of integers turns to floats at a blank."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def is_set(value: object) -> bool:
    """A flag as label files spell it: any number but zero, or a word."""
    word = str(value).strip().casefold()
    if word in ("0", "", "none", "false", "no", "unspecified"):
        return False
    return word in ("true", "yes") or numbers([word]) != [0]


def spell(values: Iterable[float], separator: str = " ", decimals: int = 3) -> str:
    """Numbers for a label file, without needless zeros."""
    return separator.join(f"{value:z.{decimals}f}".rstrip("0").rstrip(".") for value in values)


def write_lines(path: Path, lines: Iterable[str], mode: str = "w") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode, encoding="utf-8", errors="surrogateescape", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    texts = [f"{name!s:.80}" for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
