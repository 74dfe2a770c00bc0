"""Objects as CSV, in pixels."""

from pathlib import Path

import numpy as np

from skyspot.formats.layers.ground import LON_LAT, crs_of, place_objects
from skyspot.formats.layers.layer import TEXT_COLUMNS, Columns, Layer
from skyspot.formats.layers.spreadsheet import format_cell, read_rows, write_rows
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

BOX = ("xmin", "ymin", "xmax", "ymax")
CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
DECIMALS = {"score": 6, "lon": 8, "lat": 8, "length_m": 4, "width_m": 4, "area_m2": 4, "flag": 0}
OTHER_DECIMALS = 3


def write(layer: Layer, path: Path) -> None:
    names = _column_names(layer)
    if layer.extends:
        names = _copy_widened(layer.extends, path, names)
    else:
        write_rows(path, names, [])
    with path.open("a", encoding="utf-8", newline="") as file:
        for header, objects in layer.batches():
            columns = layer.contents.columns(header, objects) | _positions(header, objects)
            # One template for a whole batch is several times as fast as `csv.writer`.
            slots, values = [], []
            for name in names:
                if name in TEXT_COLUMNS:
                    slots.append("%s")
                    values.append([format_cell(text) for text in columns[name]])
                elif name in columns and not np.isnan(columns[name]).all():
                    slots.append(f"%.{DECIMALS.get(name, OTHER_DECIMALS)}f")
                    values.append(columns[name].tolist())
                else:
                    slots.append("")
            template = ",".join(slots) + "\n"
            file.writelines(template % row for row in zip(*values, strict=True))


def image_names(path: Path) -> set[str]:
    """The scenes of which an existing file holds objects."""
    rows = read_rows(path, required=("image",))
    column = next(rows).index("image")
    return {row[column] for row in rows}


def _copy_widened(earlier: Path, path: Path, needed: list[str]) -> list[str]:
    """Copy a table, adding any of the `needed` columns that it lacks, and return the names of its columns."""
    rows = read_rows(earlier, required=("image", "class", *BOX))
    names = next(rows)
    added = [name for name in needed if name not in names]
    write_rows(path, names + added, (row + [""] * len(added) for row in rows))
    return names + added


def _column_names(layer: Layer) -> list[str]:
    headers = [scene.header for scene in layer.spool.scenes]
    placed = any(map(crs_of, headers))
    measured = placed or any(header.pixel_size_m for header in headers)
    first = ["image", "class", "score"] if layer.contents.scored else ["image", "class"]
    last = [name for name in layer.contents.column_types if name not in first and (measured or name == "flag")]
    return [*first, *BOX, *(CORNERS if layer.contents.oriented else ()), *(("lon", "lat") if placed else ()), *last]


def _positions(header: SceneHeader, objects: Detections) -> Columns:
    columns = dict(zip(BOX + CORNERS, [*objects.boxes.T, *objects.outlines.reshape(-1, 8).T], strict=True))
    if crs_of(header):
        columns["lon"], columns["lat"] = place_objects(objects.centers, header, LON_LAT).T
    return columns
