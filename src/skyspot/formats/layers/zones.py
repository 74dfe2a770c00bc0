"""Named areas to count in, from any vector file."""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.columns import Table
from skyspot.formats.layers.ground import beyond_degrees, in_degrees, on_earth, reproject_area
from skyspot.formats.names import plain
from skyspot.formats.vector import read_layer

log = logging.getLogger(__name__)

NAME_COLUMNS = ("name", "zone", "zonename", "district", "region", "label", "title")


@dataclass(frozen=True)
class Zone:
    name: str
    area: shapely.MultiPolygon


def read_zones(path: Path, layer: str | None = None, column: str | None = None) -> tuple[list[Zone], str]:
    """The zones, and their CRS. Polygons that share a value of `column` are one zone."""
    table, areas, crs = read_polygons(path, layer)
    name_column = table.choose((), column, "--zone-column") if column else _naming_column(table)
    if column is None:
        source = f"its column '{name_column}'" if name_column else "their order"
        log.info(f"{path.name}: zones are named by {source} (--zone-column names another).")
    names = [name or f"zone {number}" for number, name in enumerate(table.cells(name_column), 1)]
    if column is None and (repeated := {name for name, count in Counter(names).items() if count > 1}):
        log.warning(f"{path.name}: zones that share a name are kept apart. To join them: --zone-column {name_column}")
        names = [f"{name} ({number})" if name in repeated else name for number, name in enumerate(names, 1)]
    parts: dict[str, list[shapely.MultiPolygon]] = {}
    for name, area in zip(names, areas, strict=True):
        parts.setdefault(name, []).append(area)
    return [Zone(name, shapely.union_all(pieces)) for name, pieces in parts.items()], crs


def read_polygons(path: Path, layer: str | None = None) -> tuple[Table, list[shapely.MultiPolygon], str]:
    """A layer's attributes, its polygons made valid, and its CRS."""
    table, shapes, crs = read_layer(path, layer)
    if not len(shapes):
        raise SkyspotError(f"{path} has no polygons. Check that it is the right file and layer.")
    if crs is None or not on_earth(crs):
        raise SkyspotError(f"{path} does not say its CRS. Assign one in a GIS, or restore a Shapefile's .prj file.")
    check_degrees(table, shapes, crs)
    areas = [reproject_area(shape or shapely.Polygon(), crs, crs) for shape in shapes]
    for place, area in zip(table.places, areas, strict=True):
        if area.is_empty:
            raise SkyspotError(f"{place} is not a polygon, so nothing can lie in it. Remove it, or draw its outline.")
    return table, areas, crs


def check_degrees(table: Table, shapes: np.ndarray, crs: str) -> None:
    """Refuse metres or pixels that pass for degrees, as they do in a GeoJSON file that names no CRS."""
    if in_degrees(crs):
        (wrong,) = beyond_degrees(shapes).nonzero()
        if len(wrong):
            x, y = shapely.get_coordinates(shapes[wrong[0]])[0]
            raise SkyspotError(
                f"{table.places[wrong[0]]}: ({x:.8g}, {y:.8g}) is not a longitude and a latitude. "
                "Check their order, or save the file with its true CRS."
            )


def _naming_column(table: Table) -> str | None:
    """One with a usual name, or else one whose values all differ; of those, one about names, then one of words."""
    distinct = [name for name, cells in table.columns.items() if all(cells) and len(set(cells)) == len(cells)]
    about_names = [name for name in distinct if "name" in plain(name)]
    words = [name for name in distinct if table.columns[name][0][0].isalpha()]
    return table.find(NAME_COLUMNS) or next(iter(about_names + words), None) or table.find(["id", "zoneid", "code"])
