"""The table of scenes: what was scanned, so that "nothing found" differs from "not read"."""

import json
from collections.abc import Iterator
from pathlib import Path

import shapely

from skyspot.formats.layers.ground import LON_LAT, area_km2, crs_of, place_area
from skyspot.formats.layers.spreadsheet import write_rows
from skyspot.formats.layers.table import Layer, printable

LAYER_NAME = "scenes"
COLUMNS = {
    "image": "TEXT",
    "status": "TEXT",
    "count": "INTEGER",
    "scanned_km2": "REAL",
    "classes": "TEXT",
    "error": "TEXT",
}
FOOTPRINT_COLUMN = "WKT"  # the name by which GDAL and QGIS know a CSV file's geometry


def beside(out: Path) -> Path:
    """Where the table goes when the output's format holds one layer only."""
    return out.with_name(f"{out.name}.scenes.csv")


def rows(layer: Layer, crs: str) -> Iterator[tuple[tuple[object, ...], shapely.MultiPolygon | None]]:
    """Each reported scene's `COLUMNS`, and its footprint in `crs`: the valid ground scanned, or a failed one's frame."""
    classes = json.dumps(layer.contents.classes, ensure_ascii=False)
    for scene in layer.spool.scenes:
        header, report = scene.header, scene.report
        if report is None:
            continue
        scanned = report.status == "scanned"
        area_px = report.scanned_area if scanned else None
        if area_px is None:
            area_px = shapely.box(0, 0, header.width, header.height)
        footprint, km2 = None, None
        if crs_of(header):
            footprint = place_area(area_px, header, crs)
            km2 = area_km2(footprint, crs)
        elif header.pixel_size_m:
            km2 = area_px.area * header.pixel_size_m[0] * header.pixel_size_m[1] / 1e6
        tally = (scene.count, km2) if scanned else (None, None)
        error = report.error and printable(report.error)
        yield (printable(header.name), report.status, *tally, classes, error), footprint


def write_csv(layer: Layer, path: Path) -> None:
    """Footprints are in longitude and latitude."""
    table = ((*values, shapely.to_wkt(footprint, rounding_precision=9)) for values, footprint in rows(layer, LON_LAT))
    write_rows(path, [*COLUMNS, FOOTPRINT_COLUMN], table)
