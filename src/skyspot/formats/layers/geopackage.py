"""GeoPackage, written through SQLite.

GDAL's Python bindings import pandas and geopandas, which takes longer than scanning a small image. SQLite also gives
exact control over what survives in an existing file, and over which layer comes first.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import shapely

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.formats.layers import geopackage_tables as tables
from skyspot.formats.layers import qgis_style, scenes
from skyspot.formats.layers.layer import TEXT_COLUMNS, Layer, to_wkb
from skyspot.geometry import boxes_around

SQLITE_SIGNATURE = b"SQLite format 3\0"
SQL_TYPES = {"O": "TEXT", "f": "REAL", "i": "MEDIUMINT"}  # by numpy's kind


def split_layer(given: str | Path) -> tuple[Path, str | None]:
    """The file and the layer that `--aoi` names, as in `found.gpkg:reviewed`."""
    path = user_path(given)
    file, _, layer = path.name.rpartition(":")
    return (path.with_name(file), layer) if file and not path.exists() else (path, None)


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_SIGNATURE)) == SQLITE_SIGNATURE


def has_scenes(path: Path) -> bool:
    return is_database(path) and read_scenes(path) is not None


def refuse_open(path: Path) -> None:
    """Stop if another program holds changes to `path` that a copy would miss."""
    if path.exists() and any(path.with_name(path.name + suffix).exists() for suffix in ("-wal", "-journal")):
        raise SkyspotError(
            f"{path} is open in another program, such as QGIS, or was not closed properly. "
            "Close it there (after a crash, open it and close it), or choose another name."
        )


def check_replaceable(path: Path) -> None:
    """Refuse an existing GeoPackage that could not take new detections without losing something else."""
    refuse_open(path)
    if is_database(path):
        with _reading(path) as database:
            columns = tables.column_names(database, scenes.LAYER_NAME)
        if columns and not columns >= scenes.COLUMNS.keys():
            raise SkyspotError(
                f"{path} has a layer of your own named '{scenes.LAYER_NAME}', where the table of scenes would go. "
                "Rename that layer, or choose another file."
            )


def read_scenes(path: Path) -> list[dict[str, Any]] | None:
    """The table of scenes without its footprints, or None if the file has none."""
    with _reading(path) as database:
        if not tables.column_names(database, scenes.LAYER_NAME) >= scenes.COLUMNS.keys():
            return None
        rows = database.execute(f"SELECT {', '.join(scenes.COLUMNS)} FROM {scenes.LAYER_NAME}")
        return [dict(zip(scenes.COLUMNS, row, strict=True)) for row in rows]


def write(layer: Layer, path: Path, earlier: Path) -> None:
    """Write `path`, starting from a copy of `earlier` if that is a GeoPackage, so that its other layers survive."""
    if is_database(earlier):
        shutil.copyfile(earlier, path)
    try:
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA journal_mode = OFF")  # a draft that fails is thrown away
            tables.begin(database)
            if layer.extends:
                _extend_layers(database, layer)
            else:
                _replace_layers(database, layer)
            database.commit()
    except sqlite3.OperationalError as error:
        raise OSError(str(error)) from error
    except sqlite3.DatabaseError as error:
        raise _damaged(earlier, error) from error


def _replace_layers(database: sqlite3.Connection, layer: Layer) -> None:
    contents, srs_id = layer.contents, tables.register_crs(database, layer.crs)
    if layer.reported:
        footprints = _scene_batches(layer, srs_id, layer.crs)
        tables.replace_layer(database, scenes.LAYER_NAME, "MULTIPOLYGON", scenes.COLUMNS, srs_id, footprints)
        tables.set_style(database, scenes.LAYER_NAME, qgis_style.outline_only())
    types = {name: SQL_TYPES[dtype.kind] for name, dtype in contents.column_types.items()}
    objects = _object_batches(layer, list(types), srs_id, layer.crs)
    tables.replace_layer(database, contents.name, contents.geometry_type.upper(), types, srs_id, objects)
    tables.set_style(database, contents.name, qgis_style.by_class(contents))


def _extend_layers(database: sqlite3.Connection, layer: Layer) -> None:
    name = layer.contents.name
    present = tables.column_names(database, name)
    columns = [column for column in layer.contents.column_types if column in present]  # the user may have dropped some
    if missing := {"geom", *TEXT_COLUMNS} - present:
        raise SkyspotError(
            f"{layer.extends} cannot be added to: it needs a layer '{name}' with {', '.join(sorted(missing))}. "
            "Restore what was renamed or removed."
        )
    tables.extend_layer(database, name, columns, _object_batches(layer, columns, *tables.layer_crs(database, name)))
    tables.list_first(database, name)  # saving it again in a GIS puts it last
    renewed = [(image,) for image in scenes.reported_names(layer)]
    database.executemany(f"DELETE FROM {scenes.LAYER_NAME} WHERE image = ?", renewed)
    footprints = _scene_batches(layer, *tables.layer_crs(database, scenes.LAYER_NAME))
    tables.extend_layer(database, scenes.LAYER_NAME, scenes.COLUMNS, footprints)


def _object_batches(layer: Layer, names: list[str], srs_id: int, crs: str) -> Iterator[tables.Batch]:
    for columns, shapes in layer.features(crs):
        values = [columns[name].tolist() for name in names]  # SQLite stores NaN as NULL
        yield zip(to_wkb(shapes, tables.geometry_prefix(srs_id)), *values, strict=True), boxes_around(shapes)


def _scene_batches(layer: Layer, srs_id: int, crs: str) -> Iterator[tables.Batch]:
    for values, footprint in scenes.rows(layer, crs):
        geometry = tables.geometry_prefix(srs_id) + footprint.wkb if footprint else None
        yield [(geometry, *values)], shapely.bounds([footprint])


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Immutable, so that looking leaves no journal beside the file."""
    # Not `as_uri`, which gives a file on a Windows share a host's name, and SQLite refuses those.
    uri = f"file:{quote(bytes(path), safe='')}?immutable=1"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        raise _damaged(path, error) from error


def _damaged(path: Path, error: sqlite3.Error) -> SkyspotError:
    return SkyspotError(f"{path} is not a sound GeoPackage ({error}). Delete it, or choose another name.")
