"""GeoPackage, written through SQLite.

GDAL's Python bindings import pandas and geopandas, which takes longer than scanning a small image. SQLite also gives
exact control over what survives in an existing file, and over which layer comes first.
"""

import shutil
import sqlite3
import struct
from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import CRSError

from skyspot.errors import SkyspotError
from skyspot.formats.layers import qgis_style, scenes
from skyspot.formats.layers.ground import LON_LAT
from skyspot.formats.layers.spatial_index import SpatialIndex
from skyspot.formats.layers.table import TEXT_COLUMNS, Layer, to_wkb
from skyspot.geometry import boxes_around

SQLITE_SIGNATURE = b"SQLite format 3\0"
APPLICATION_ID = int.from_bytes(b"GPKG")
VERSION = 10300
FIRST_CUSTOM_SRS_ID = 100_000
STYLE_NAME = "skyspot"
RTREE_EXTENSION = ("gpkg_rtree_index", "http://www.geopackage.org/spec120/#extension_rtree", "write-only")
CATALOGS = (
    "gpkg_contents",
    "gpkg_geometry_columns",
    "gpkg_extensions",
    "gpkg_ogr_contents",
    "gpkg_data_columns",
    "gpkg_metadata_reference",
)

Batch = tuple[Iterable[tuple[Any, ...]], np.ndarray]
"""Rows, each a geometry and then the columns, and their (N, 4) bounds: NaN for a row with no geometry."""


def check_replaceable(path: Path) -> None:
    """Refuse an existing GeoPackage that could not take new detections without losing something else."""
    if not _is_database(path):
        return
    if any(path.with_name(path.name + suffix).exists() for suffix in ("-wal", "-journal")):
        raise SkyspotError(
            f"{path} is open in another program, such as QGIS, or was not closed properly. "
            "Close it there (after a crash, open it and close it), or choose another name."
        )
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
            columns = _column_names(database, scenes.LAYER_NAME)
    except sqlite3.Error as error:
        raise SkyspotError(f"{path} is damaged ({error}). Delete it, or choose another name.") from error
    if columns and not columns >= scenes.COLUMNS.keys():
        raise SkyspotError(
            f"{path} has a layer of your own named '{scenes.LAYER_NAME}', where the table of scenes would go. "
            "Rename that layer, or choose another file."
        )


def write(layer: Layer, path: Path, earlier: Path) -> None:
    """Write `path`, starting from a copy of `earlier` if that is a GeoPackage, so that its other layers survive."""
    check_replaceable(earlier)
    if _is_database(earlier):
        shutil.copyfile(earlier, path)
    try:
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA journal_mode = OFF")  # a draft that fails is thrown away
            if not _column_names(database, "gpkg_contents"):
                database.executescript(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}")
            database.executescript("BEGIN;" + files(__package__).joinpath("geopackage.sql").read_text("utf-8"))
            _write_layers(database, layer)
            database.commit()
    except sqlite3.DatabaseError as error:
        raise OSError(str(error)) from error


def _write_layers(database: sqlite3.Connection, layer: Layer) -> None:
    _srs_id(database, LON_LAT)  # every GeoPackage must define it
    srs_id = _srs_id(database, layer.crs)
    prefix = struct.pack("<2sBBi", b"GP", 0, 1, srs_id)  # version 0; little-endian, with no envelope
    contents = layer.contents

    if any(scene.report for scene in layer.spool.scenes):
        footprints = _scene_batches(layer, prefix)
        _replace_layer(database, scenes.LAYER_NAME, "MultiPolygon", scenes.COLUMNS, srs_id, footprints)
        _set_style(database, scenes.LAYER_NAME, qgis_style.outline_only())
    types = {name: "TEXT" if name in TEXT_COLUMNS else "REAL" for name in contents.column_names}
    _replace_layer(database, contents.name, contents.geometry_type, types, srs_id, _object_batches(layer, prefix))
    _set_style(database, contents.name, qgis_style.by_class(contents))


def _object_batches(layer: Layer, prefix: bytes) -> Iterator[Batch]:
    for columns, shapes in layer.features(layer.crs):
        values = [column.tolist() for column in columns.values()]  # SQLite stores NaN as NULL
        yield zip(to_wkb(shapes, prefix), *values, strict=True), boxes_around(shapes)


def _scene_batches(layer: Layer, prefix: bytes) -> Iterator[Batch]:
    for values, footprint in scenes.rows(layer, layer.crs):
        geometry = prefix + footprint.wkb if footprint else None
        yield [(geometry, *values)], shapely.bounds([footprint])


def _replace_layer(
    database: sqlite3.Connection,
    name: str,
    geometry_type: str,
    columns: dict[str, str],
    srs_id: int,
    batches: Iterable[Batch],
) -> None:
    """Write a layer in place of any of the same name, and list it first."""
    database.execute(f"DROP TABLE IF EXISTS {name}")
    for geometry_column in database.execute(
        "SELECT column_name FROM gpkg_geometry_columns WHERE lower(table_name) = ?", (name,)
    ).fetchall():
        index_name = f"rtree_{name}_{geometry_column[0]}".replace('"', '""')
        database.execute(f'DROP TABLE IF EXISTS "{index_name}"')
    for catalog in CATALOGS:
        if _column_names(database, catalog):
            database.execute(f"DELETE FROM {catalog} WHERE lower(table_name) = ?", (name,))

    fields = {"geom": geometry_type.upper(), **columns}
    declared = ", ".join(f'"{field}" {kind}' for field, kind in fields.items())
    database.execute(f"CREATE TABLE {name} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, {declared})")
    index = SpatialIndex(database, name)
    written, extent = 0, np.full((2, 2), np.nan)
    for rows, bounds in batches:
        database.executemany(f"INSERT INTO {name} VALUES (NULL{', ?' * len(fields)})", rows)
        (placed,) = np.isfinite(bounds).all(axis=1).nonzero()
        if len(placed):
            index.add(written + 1 + placed, bounds[placed])
            extent[0] = np.fmin(extent[0], bounds[placed, :2].min(axis=0))
            extent[1] = np.fmax(extent[1], bounds[placed, 2:].max(axis=0))
        written += len(bounds)
    index.finish()

    # Readers list layers in the order of these two tables' rows.
    database.execute(
        "INSERT INTO gpkg_contents (rowid, table_name, data_type, min_x, min_y, max_x, max_y, srs_id) "
        "SELECT min(rowid) - 1, ?, 'features', ?, ?, ?, ?, ? FROM gpkg_contents",
        (name, *extent.ravel().tolist(), srs_id),
    )
    database.execute(
        "INSERT INTO gpkg_geometry_columns (rowid, table_name, column_name, geometry_type_name, srs_id, z, m) "
        "SELECT min(rowid) - 1, ?, 'geom', ?, ?, 0, 0 FROM gpkg_geometry_columns",
        (name, fields["geom"], srs_id),
    )
    database.execute("INSERT INTO gpkg_extensions VALUES (?, 'geom', ?, ?, ?)", (name, *RTREE_EXTENSION))


def _set_style(database: sqlite3.Connection, table: str, qml: str) -> None:
    """Replace our own style. One that the user saved for this layer survives, and stays the default if it was."""
    database.execute("DELETE FROM layer_styles WHERE f_table_name = ? AND styleName = ?", (table, STYLE_NAME))
    database.execute(
        "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, f_geometry_column, styleName, "
        "styleQML, useAsDefault) SELECT '', '', :table, 'geom', :name, :qml, count(*) = 0 "
        "FROM layer_styles WHERE f_table_name = :table AND useAsDefault",
        {"table": table, "name": STYLE_NAME, "qml": qml},
    )
    if _column_names(database, "gpkg_ogr_contents"):  # GDAL's cache of row counts
        database.execute("UPDATE gpkg_ogr_contents SET feature_count = NULL WHERE table_name = 'layer_styles'")


def _srs_id(database: sqlite3.Connection, wkt: str) -> int:
    """Find a CRS in the file's table of them, or add it."""
    crs = CRS(wkt).to_2d()
    identifier = crs.to_json_dict().get("id", {})
    code = identifier["code"] if identifier.get("authority") == "EPSG" else None
    try:
        definition = crs.to_wkt("WKT1_GDAL")
    except CRSError:  # a few recent projections exist only in WKT 2, which GDAL reads here as well
        definition = crs.to_wkt()
    known = database.execute(
        "SELECT srs_id FROM gpkg_spatial_ref_sys "
        "WHERE definition = ? OR (upper(organization) = 'EPSG' AND organization_coordsys_id = ?)",
        (definition, code),
    ).fetchone()
    if known:
        return known[0]
    taken = {row[0] for row in database.execute("SELECT srs_id FROM gpkg_spatial_ref_sys")}
    srs_id = code if code and code not in taken else max(FIRST_CUSTOM_SRS_ID, max(taken) + 1)
    row = {
        "srs_name": crs.name,
        "srs_id": srs_id,
        "organization": "EPSG" if code else "NONE",
        "organization_coordsys_id": code or srs_id,
        "definition": definition,
    }
    if "definition_12_063" in _column_names(database, "gpkg_spatial_ref_sys"):  # an extension that requires a value
        row["definition_12_063"] = crs.to_wkt()
    slots = ", ".join("?" * len(row))
    database.execute(f"INSERT INTO gpkg_spatial_ref_sys ({', '.join(row)}) VALUES ({slots})", list(row.values()))
    return srs_id


def _column_names(database: sqlite3.Connection, table: str) -> set[str]:
    """Empty if there is no such table."""
    return {row[0] for row in database.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE
