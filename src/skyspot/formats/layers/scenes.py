"""The table of scenes: what was scanned, so that "nothing found" differs from "not read"."""

import json
from collections.abc import Iterator
from pathlib import Path

import shapely

from skyspot.formats.layers.ground import LON_LAT, area_km2, crs_of, place_area
from skyspot.formats.layers.layer import Layer, printable
from skyspot.formats.layers.spreadsheet import read_rows, write_rows

LAYER_NAME = "scenes"
COLUMNS = {
    "image": "TEXT",
    "status": "TEXT",
    "count": "INTEGER",
    "scanned_km2": "REAL",
    "error": "TEXT",
    "classes": "TEXT",  # a JSON list of those that were looked for
    "settings": "TEXT",
}
FOOTPRINT_COLUMN = "WKT"  # the name by which GDAL and QGIS know a CSV file's geometry
CSV_COLUMNS = (*COLUMNS, FOOTPRINT_COLUMN)


def beside(out: Path) -> Path:
    """Where the table goes when the output's format holds one layer only."""
    return out.with_name(f"{out.name}.scenes.csv")


def reported_names(layer: Layer) -> set[str]:
    return {printable(scene.header.name) for scene in layer.spool.scenes if scene.report}


def rows(layer: Layer, crs: str) -> Iterator[tuple[tuple[object, ...], shapely.MultiPolygon | None]]:
    """Each reported scene's `COLUMNS`, and its footprint in `crs`: the ground scanned, or a failed scene's frame."""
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
        yield (printable(header.name), report.status, *tally, error, classes, report.settings), footprint


def write_csv(layer: Layer, path: Path) -> None:
    """Footprints are in longitude and latitude."""
    table: list[list[object]] = []
    if layer.extends:
        renewed = reported_names(layer)
        table += [[row[name] for name in CSV_COLUMNS] for row in read_csv(layer.extends) if row["image"] not in renewed]
    table += [[*values, shapely.to_wkt(footprint, rounding_precision=9)] for values, footprint in rows(layer, LON_LAT)]
    write_rows(path, CSV_COLUMNS, table)


def read_csv(out: Path) -> list[dict[str, str]]:
    """The table beside the output `out`."""
    names, *table = read_rows(beside(out), required=CSV_COLUMNS)
    return [dict(zip(names, row, strict=True)) for row in table]
