"""Labels in CSV, as programs, spreadsheets and people write it: corner columns by name, or a column of shapes."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.columns import CLASS_COLUMNS, SCORE_COLUMNS, Attributes, Table
from skyspot.formats.folders import split_of_file
from skyspot.formats.layers.ground import LON_LAT
from skyspot.formats.layers.spreadsheet import unguard
from skyspot.formats.names import plain
from skyspot.formats.placing import add_shapes, guess_crs
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import BadLabel, box_from_size, listed, numbers, read_start, read_text

log = logging.getLogger(__name__)

CSV_SUFFIXES = (".csv", ".tsv")
DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20
LARGE_RASTER_PX = 2048
POINT_COLUMNS = (
    "x1 y1 x2 y2 x3 y3 x4 y4", "xmin ymin xmax ymax", "minx miny maxx maxy", "left top right bottom", "x0 y0 x1 y1",
    "x1 y1 x2 y2",
)  # fmt: skip
ANCHOR_COLUMNS = {
    "xmin ymin": "size", "left top": "size", "xcenter ycenter": "center", "centerx centery": "center",
    "cx cy": "center", "x y": "size",
}  # fmt: skip
LON_COLUMNS, LAT_COLUMNS = ("lon", "lng", "long", "longitude"), ("lat", "latitude")
# The columns that can say where a label is, in order of preference, each with what its cells mean.
GEOMETRIES = {
    tuple(names.split()): kind
    for names, kind in (
        *((names, "points") for names in POINT_COLUMNS),
        *((f"{start} {size}", kind) for start, kind in ANCHOR_COLUMNS.items() for size in ("width height", "w h")),
        ("bboxx bboxy bboxwidth bboxheight", "size"),
        *((name, "shape") for name in ("geometry", "wkt", "geom", "thegeom", "polygon")),
        ("x y", "points"),
        *((f"{east} {north}", "degrees") for east in LON_COLUMNS for north in LAT_COLUMNS),
    )
}
EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a little over one, or over a thousand
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    for path in sources:
        table = read_table(path)
        attributes = Attributes(table, sheet, (*CLASS_COLUMNS, "name"))
        split = split_of_file(path) if len(sources) > 1 else None
        names = _geometry_names(table.columns)
        kind, columns = GEOMETRIES[names], [table.cells(table.find([name])) for name in names]
        if names[:2] == ("x", "y") and kind == "size":
            log.warning(f"{path}: x and y are taken as each box's top left. If they are its centre, call them cx, cy.")
        is_wkt = kind == "shape" and any(cell[:1].isalpha() for cell in columns[0])
        if is_wkt or kind == "degrees" or (names == ("x", "y") and _on_the_map(sheet, columns)):
            shapes = _shapes(sheet, table, columns)
            add_shapes(sheet, table, attributes, shapes, LON_LAT if kind == "degrees" else None, split)
        else:
            _add_rows(sheet, table, attributes, kind, columns, split)


def read_table(path: Path) -> Table:
    """Read the rows below the first line that names a label's position. Numbers come back with decimal points."""
    text = read_text(path)
    delimiter, skipped = _find_header(text, path)
    reader = csv.reader(
        islice(io.StringIO(text, newline=None), skipped, None), delimiter=delimiter, skipinitialspace=True
    )
    rows, places = [], []
    try:
        header = tuple(name.strip() for name in next(reader))
        names = _geometry_names(header)
        needed = max((at for at, name in enumerate(header, 1) if plain(name) in names), default=0)
        file_name = str(path)
        for written in reader:
            cells = (*map(str.strip, written),)
            place = f"{file_name}:{skipped + reader.line_num}"
            if cells == header or not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            if any(cells[len(header) :]) or len(cells) < needed:
                raise SkyspotError(
                    f"{place}: the row has {len(cells)} cells, and the header {len(header)}. "
                    f"Complete the row, close any open quote, and put quotes around any cell that holds {delimiter!r}."
                )
            rows.append(cells + ("",) * (len(header) - len(cells)))
            places.append(place)
    except csv.Error as error:
        raise SkyspotError(f"{path}:{skipped + reader.line_num}: {error}. Check that every quote is closed.") from None
    if rows and text.count('"') % 2 and any("\n" in cell for cell in rows[-1]):
        raise SkyspotError(f"{path}: a quote is never closed, so the last lines would read as one cell. Close it.")
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise SkyspotError(f"{path}:{skipped + 1}: two columns have one name, among {listed(named, 40)}. Rename one.")
    guarded = "'" in text
    table = Table(
        path,
        {name: [unguard(row[at]) if guarded else row[at] for row in rows] for at, name in enumerate(header) if name},
        places,
    )
    numeric = [table.find([name]) for name in names if GEOMETRIES[names] != "shape"] + [table.find(SCORE_COLUMNS)]
    _use_decimal_points(table, [name for name in numeric if name], delimiter)
    return table


def has_labels(path: Path) -> bool:
    """Whether a CSV file that lies in a folder is one of labels."""
    try:
        _find_header(read_start(path), path)
    except SkyspotError:
        return False
    return True


def _geometry_names(header: Iterable[str]) -> tuple[str, ...]:
    present = set(map(plain, header))
    return next((names for names in GEOMETRIES if present.issuperset(names)), ())


def _find_header(text: str, path: Path) -> tuple[str, int]:
    """The delimiter, and how many lines come before the header."""
    lines = [line[:10_000].strip("\n") for line in islice(io.StringIO(text, newline=None), MAX_TITLE_LINES)]
    for number, line in enumerate(lines):
        for delimiter in DELIMITERS:
            if _geometry_names(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
                return delimiter, number
    first = next((f"starts with {line!r:.100}" for line in lines if line.strip()), "is empty")
    raise SkyspotError(
        f"{path} has no header that says where the labels are: it {first}. "
        "Name the columns, such as image,class,xmin,ymin,xmax,ymax; or x,y for points; or geometry."
    )


def _use_decimal_points(table: Table, names: list[str], delimiter: str) -> None:
    """Settle the file's decimal mark from the numbers that can be read only one way."""
    if delimiter != ";" and not any(re.search(r"[^\d.-]", "".join(table.columns[name])) for name in names):
        return
    marked = {cell: row for name in names for row, cell in enumerate(table.columns[name]) if not cell.isdecimal()}
    marks = {
        max(".,", key=cell.rfind) for cell in marked if re.search(r"[.,]\d*$", cell) and not EITHER_MARK.fullmatch(cell)
    }
    doubtful = [cell for cell in marked if EITHER_MARK.fullmatch(cell) and ("," in cell or delimiter == ";")]
    if (doubtful and len(marks) != 1) or (len(marks) > 1 and (doubtful := list(filter(EITHER_MARK.fullmatch, marked)))):
        raise SkyspotError(
            f"{table.places[marked[doubtful[0]]]}: {doubtful[0]} could have decimals or be in the thousands. "
            "Save the file with decimal points, commas between the columns and no thousands separator."
        )
    mark = "," if marks == {","} else "."
    mended = {}
    for cell in marked:
        grouped = GROUPED.fullmatch(cell)
        digits = cell.replace(grouped[1], "") if grouped and grouped[1] != mark else cell
        mended[cell] = digits.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    for name in names:
        table.columns[name] = [mended.get(cell, cell) for cell in table.columns[name]]


def _on_the_map(sheet: Sheet, columns: list[list[str]]) -> bool:
    """Whether points are map coordinates, as a GIS exports them: senseless as pixels, but on the imagery as places."""
    try:
        points = np.array([row for row in zip(*columns, strict=True) if all(row)], float)
    except ValueError:
        return False  # reading row by row names the cell
    if not len(points):
        return False
    headers = [sheet.header(index) for index in range(len(sheet.files)) if index == 0 or sheet.header(0).georeference]
    longest_px = max(max(header.width, header.height) for header in headers)
    senseless = np.ptp(points, axis=0).max() < 1 or np.median(np.abs(points), axis=0).max() > longest_px
    return bool(senseless and guess_crs(shapely.points(points), headers))


def _add_rows(
    sheet: Sheet, table: Table, attributes: Attributes, kind: str, columns: list[list[str]], split: str | None
) -> None:
    owners = sheet.names.match(filter(None, attributes.images), table.path)
    if len(sheet.files) == 1:
        owners[""] = 0
    if attributes.scores is not None and kind == "points":
        rows = list(zip(attributes.scores, *columns, strict=True))
        if sheet.add_all([owners.get(image) for image in attributes.images], attributes.names, rows):
            return
    for row, (place, image, *cells) in enumerate(zip(table.places, attributes.images, *columns, strict=True)):
        if image in owners:
            # A row with an image and nothing else says that the image is empty.
            if sheet.open(owners[image], split) and (any(cells) or attributes.names[row]):
                sheet.add(owners[image], place, _parse, attributes, row, kind, cells)
        elif image:
            sheet.reject_absent(place, image)
        else:
            sheet.reject(place, "the row names no image. Fill in an `image` column, or name it with --image-column.")
    for index, image_opened in sheet.images.items():
        large = max(image_opened.width, image_opened.height) >= LARGE_RASTER_PX
        if large and not sheet.scored and sheet.header(index).georeference:
            sheet.perhaps_partial.add(index)


def _parse(attributes: Attributes, row: int, kind: str, cells: list[str]) -> Label:
    if kind == "shape":
        points = numbers(re.sub(r"[][(),]", " ", cells[0]).split())
        if len(points) % 2 or len(points) in (0, 4):
            raise BadLabel(f"{cells[0]!r:.60} is not a shape. Write WKT, or corners as [(x, y), (x, y), (x, y), …].")
        return attributes.label(row, points[:-2] if len(points) > 6 and points[:2] == points[-2:] else points)
    if not all(cells):
        raise BadLabel("a coordinate is blank. Fill it in, or remove the row.")
    points = numbers(cells)
    if kind == "center":
        points[:2] = points[0] - points[2] / 2, points[1] - points[3] / 2
    return attributes.label(row, points if kind == "points" else box_from_size(*points))


def _shapes(sheet: Sheet, table: Table, columns: list[list[str]]) -> np.ndarray:
    """Geometries from a column of WKT, or from two of longitude and latitude."""
    texts = columns[0] if len(columns) == 1 else [f"POINT ({x} {y})" for x, y in zip(*columns, strict=True)]
    shapes = shapely.from_wkt(np.array(texts, object), on_invalid="ignore")
    for row in shapely.is_missing(shapes).nonzero()[0]:
        if any(column[row] for column in columns):
            sheet.reject(table.places[row], f"{texts[row]!r:.60} is not a shape. Correct its numbers and brackets.")
    return shapes
