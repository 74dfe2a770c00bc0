"""The bookkeeping of a GeoPackage: its catalogues of layers, CRSs and styles."""

import sqlite3
import struct
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

import numpy as np

from skyspot.formats.layers.ground import LON_LAT
from skyspot.formats.layers.spatial_index import SpatialIndex, adding_to_index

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


def begin(database: sqlite3.Connection) -> None:
    """Open a transaction, and add whichever required tables are missing."""
    if not column_names(database, "gpkg_contents"):
        database.executescript(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}")
    database.executescript("BEGIN;" + files("skyspot.formats.layers").joinpath("geopackage.sql").read_text("utf-8"))
    register_crs(database, LON_LAT)  # every GeoPackage must define it


def column_names(database: sqlite3.Connection, table: str) -> set[str]:
    """Empty if there is no such table."""
    return {row[0] for row in database.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def geometry_prefix(srs_id: int) -> bytes:
    """What comes before the well-known binary in each geometry: version 0, little-endian, with no envelope."""
    return struct.pack("<2sBBi", b"GP", 0, 1, srs_id)


def replace_layer(
    database: sqlite3.Connection,
    name: str,
    geometry_type: str,
    columns: Mapping[str, str],
    srs_id: int,
    batches: Iterable[Batch],
) -> None:
    """Write a layer in place of any of the same name, and list it first."""
    _drop_layer(database, name)
    declared = ", ".join(f'"{column}" {kind}' for column, kind in columns.items())
    database.execute(
        f"CREATE TABLE {name} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom {geometry_type}, {declared})"
    )
    database.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, srs_id) VALUES (?, 'features', ?)", (name, srs_id)
    )
    database.execute("INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)", (name, geometry_type, srs_id))
    list_first(database, name)
    database.execute("INSERT INTO gpkg_extensions VALUES (?, 'geom', ?, ?, ?)", (name, *RTREE_EXTENSION))
    index = SpatialIndex(database, name)
    for batch in batches:
        index.add(*_insert(database, name, columns, batch))
    index.finish()


def list_first(database: sqlite3.Connection, name: str) -> None:
    """Readers list layers in the order of these two tables' rows."""
    for catalog in ("gpkg_contents", "gpkg_geometry_columns"):
        database.execute(
            f"UPDATE {catalog} SET rowid = (SELECT min(rowid) - 1 FROM {catalog}) WHERE table_name = ?", (name,)
        )


def extend_layer(database: sqlite3.Connection, name: str, columns: Iterable[str], batches: Iterable[Batch]) -> None:
    with adding_to_index(database, name) as add:
        for batch in batches:
            add(*_insert(database, name, columns, batch))


def set_style(database: sqlite3.Connection, table: str, qml: str) -> None:
    """Replace our own style. One that the user saved for this layer survives, and stays the default if it was."""
    database.execute("DELETE FROM layer_styles WHERE f_table_name = ? AND styleName = ?", (table, STYLE_NAME))
    database.execute(
        "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, f_geometry_column, styleName, "
        "styleQML, useAsDefault) SELECT '', '', :table, 'geom', :name, :qml, count(*) = 0 "
        "FROM layer_styles WHERE f_table_name = :table AND useAsDefault",
        {"table": table, "name": STYLE_NAME, "qml": qml},
    )


def layer_crs(database: sqlite3.Connection, name: str) -> tuple[int, str]:
    """A layer's CRS, as its id in the file and as WKT."""
    query = "SELECT srs_id, definition FROM gpkg_geometry_columns JOIN gpkg_spatial_ref_sys USING (srs_id)"
    return database.execute(f"{query} WHERE table_name = ?", (name,)).fetchone()


def register_crs(database: sqlite3.Connection, wkt: str) -> int:
    """Find a CRS in the file's table of them, or add it, and return its id."""
    from pyproj import CRS
    from pyproj.exceptions import CRSError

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
    if "definition_12_063" in column_names(database, "gpkg_spatial_ref_sys"):  # an extension that requires a value
        row["definition_12_063"] = crs.to_wkt()
    slots = ", ".join("?" * len(row))
    database.execute(f"INSERT INTO gpkg_spatial_ref_sys ({', '.join(row)}) VALUES ({slots})", list(row.values()))
    return srs_id


def _drop_layer(database: sqlite3.Connection, name: str) -> None:
    database.execute(f"DROP TABLE IF EXISTS {name}")
    query = "SELECT column_name FROM gpkg_geometry_columns WHERE lower(table_name) = ?"
    for (geometry_column,) in database.execute(query, (name,)).fetchall():
        index_name = f"rtree_{name}_{geometry_column}".replace('"', '""')
        database.execute(f'DROP TABLE IF EXISTS "{index_name}"')
    for catalog in CATALOGS:
        if column_names(database, catalog):
            database.execute(f"DELETE FROM {catalog} WHERE lower(table_name) = ?", (name,))


def _insert(
    database: sqlite3.Connection, name: str, columns: Iterable[str], batch: Batch
) -> tuple[np.ndarray, np.ndarray]:
    """Add rows and widen the layer's extent. Returns the ids and bounds of those that have a geometry."""
    rows, bounds = batch
    fields = [f'"{column}"' for column in ("geom", *columns)]
    database.executemany(f"INSERT INTO {name} ({', '.join(fields)}) VALUES ({', '.join('?' * len(fields))})", rows)
    (last_id,) = database.execute("SELECT last_insert_rowid()").fetchone()
    ids = np.arange(last_id - len(bounds), last_id) + 1
    placed = np.isfinite(bounds).all(axis=1)
    if placed.any():
        extent = np.concatenate([bounds[placed, :2].min(axis=0), bounds[placed, 2:].max(axis=0)])
        database.execute(
            "UPDATE gpkg_contents SET min_x = min(ifnull(min_x, :x1), :x1), min_y = min(ifnull(min_y, :y1), :y1), "
            "max_x = max(ifnull(max_x, :x2), :x2), max_y = max(ifnull(max_y, :y2), :y2) WHERE table_name = :name",
            dict(zip(("x1", "y1", "x2", "y2"), extent.tolist(), strict=True), name=name),
        )
    return ids[placed], bounds[placed]
