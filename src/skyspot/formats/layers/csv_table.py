"""Objects as CSV, in pixels."""

import re
from functools import lru_cache
from pathlib import Path

import numpy as np

from skyspot.formats.layers.ground import LON_LAT, crs_of, place_points
from skyspot.formats.layers.spreadsheet import guard
from skyspot.formats.layers.table import TEXT_COLUMNS, Columns, Layer
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

BOX = ("xmin", "ymin", "xmax", "ymax")
CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
DECIMALS = {"score": 6, "lon": 8, "lat": 8, "length_m": 4, "width_m": 4, "area_m2": 4}
OTHER_DECIMALS = 3


def write(layer: Layer, path: Path) -> None:
    names = _column_names(layer)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(",".join(names) + "\n")
        for header, objects in layer.batches():
            columns = layer.contents.columns(header, objects) | _positions(header, objects)
            # One template for a whole batch is several times as fast as `csv.writer`.
            slots, values = [], []
            for name in names:
                if name in TEXT_COLUMNS:
                    slots.append("%s")
                    values.append([_cell(text) for text in columns[name]])
                elif name in columns and not np.isnan(columns[name]).all():
                    slots.append(f"%.{DECIMALS.get(name, OTHER_DECIMALS)}f")
                    values.append(columns[name].tolist())
                else:
                    slots.append("")
            template = ",".join(slots) + "\n"
            file.writelines(template % row for row in zip(*values, strict=True))


def _column_names(layer: Layer) -> list[str]:
    headers = [scene.header for scene in layer.spool.scenes]
    placed = any(map(crs_of, headers))
    measured = placed or any(header.pixel_size_m for header in headers)
    first = ["image", "class", "score"] if layer.contents.scored else ["image", "class"]
    last = [name for name in layer.contents.column_names[len(first) :] if measured or name in TEXT_COLUMNS]
    return [*first, *BOX, *(CORNERS if layer.contents.oriented else ()), *(("lon", "lat") if placed else ()), *last]


def _positions(header: SceneHeader, objects: Detections) -> Columns:
    columns = dict(zip(BOX + CORNERS, [*objects.boxes.T, *objects.outlines.reshape(-1, 8).T], strict=True))
    if crs_of(header):
        columns["lon"], columns["lat"] = place_points(objects.centers, header, LON_LAT).T
    return columns


@lru_cache(maxsize=4096)
def _cell(text: str) -> str:
    # Semicolons and tabs are quoted too: some spreadsheets split there, and would run a formula that follows.
    cell = guard(text)
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[,;"\t\r\n]', cell) else cell
