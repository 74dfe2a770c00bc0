"""The formats that are written from Arrow batches: GeoParquet directly, FlatGeobuf and Shapefile through GDAL."""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyproj import CRS

from skyspot.errors import SkyspotError
from skyspot.formats.layers.layer import TEXT_COLUMNS, Layer, printable, to_wkb
from skyspot.formats.layers.spool import BATCH_ROWS

SHAPEFILE_TEXT_BYTES = 254
CUT_SHORT = "it was cut short"


def write_geoparquet(layer: Layer, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    column = {"encoding": "WKB", "geometry_types": [layer.contents.geometry_type], "crs": CRS(layer.crs).to_json_dict()}
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    schema = _schema(layer).with_metadata({"geo": json.dumps(geo)})
    with path.open("wb") as file, ParquetWriter(file, schema) as writer:
        group: list[pa.RecordBatch] = []  # a row group for each small scene would bloat the file
        rows = 0
        for batch in _batches(layer):
            group.append(batch)
            rows += len(batch)
            if rows >= BATCH_ROWS:
                writer.write_table(pa.Table.from_batches(group, schema))
                group, rows = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group, schema))


def write_flatgeobuf(layer: Layer, path: Path) -> None:
    _write_through_gdal(layer, path, "FlatGeobuf", {})
    _check_last_feature(layer, path)


def write_shapefile(layer: Layer, path: Path) -> None:
    for text in (*layer.contents.classes, *(printable(scene.header.name) for scene in layer.spool.scenes)):
        if len(text.encode()) > SHAPEFILE_TEXT_BYTES:
            raise SkyspotError(f"{path.name}: the name '{text}' is too long for a Shapefile. Write a .gpkg file.")
    _write_through_gdal(layer, path, "ESRI Shapefile", {"ENCODING": "UTF-8"})
    _check_shapefile_lengths(path)


def _write_through_gdal(layer: Layer, path: Path, driver: str, options: dict[str, str]) -> None:
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(_schema(layer), _batches(layer)),
            path,
            driver=driver,
            geometry_name="geometry",
            geometry_type=layer.contents.geometry_type,
            crs=layer.crs,
            layer_options=options,
        )
    except (DataLayerError, DataSourceError) as error:
        raise OSError(str(error)) from error


# GDAL does not report every write that fails as it closes a file, so these two look at what it left.
def _check_last_feature(layer: Layer, path: Path) -> None:
    import pyogrio

    count = sum(scene.count for scene in layer.spool.scenes)
    with suppress(RuntimeError):  # the base of pyogrio's errors
        if len(pyogrio.read_arrow(path, skip_features=max(count - 1, 0))[1]) == min(count, 1):
            return
    raise OSError(CUT_SHORT)


def _check_shapefile_lengths(path: Path) -> None:
    for suffix in (".shp", ".shx", ".dbf"):
        part = path.with_suffix(suffix)
        with part.open("rb") as file:
            head = file.read(32).ljust(32, b"\xff")
        if suffix == ".dbf":
            records, head_bytes, record_bytes = struct.unpack_from("<IHH", head, 4)
            stated_bytes = head_bytes + records * record_bytes + 1  # the end-of-file mark
        else:
            stated_bytes = 2 * struct.unpack_from(">I", head, 24)[0]
        if part.stat().st_size != stated_bytes:
            raise OSError(CUT_SHORT)


def _schema(layer: Layer) -> pa.Schema:
    types = layer.contents.column_types.items()
    fields = [(name, pa.string() if name in TEXT_COLUMNS else pa.from_numpy_dtype(kind)) for name, kind in types]
    return pa.schema([*fields, ("geometry", pa.binary())])


def _batches(layer: Layer) -> Iterator[pa.RecordBatch]:
    schema = _schema(layer)
    for columns, shapes in layer.features(layer.crs):
        arrays = [pa.array(column, from_pandas=True) for column in columns.values()]  # which turns NaN into null
        yield pa.record_batch([*arrays, pa.array(to_wkb(shapes))], schema=schema)


WRITERS = {"parquet": write_geoparquet, "fgb": write_flatgeobuf, "shp": write_shapefile}
