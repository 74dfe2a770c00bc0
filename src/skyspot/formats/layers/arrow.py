"""The formats that are written from Arrow batches: GeoParquet directly, FlatGeobuf and Shapefile through GDAL."""

import json
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from pyproj import CRS

from skyspot.errors import SkyspotError
from skyspot.formats.layers.spool import BATCH_ROWS
from skyspot.formats.layers.table import TEXT_COLUMNS, Layer, printable, to_wkb

SHAPEFILE_TEXT_BYTES = 254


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


def write_shapefile(layer: Layer, path: Path) -> None:
    for text in (*layer.contents.classes, *(printable(scene.header.name) for scene in layer.spool.scenes)):
        if len(text.encode()) > SHAPEFILE_TEXT_BYTES:
            raise SkyspotError(f"{path.name}: the name '{text}' is too long for a Shapefile. Write a .gpkg file.")
    _write_through_gdal(layer, path, "ESRI Shapefile", {"ENCODING": "UTF-8"})


def _write_through_gdal(layer: Layer, path: Path, driver: str, options: dict[str, str]) -> None:
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    count = sum(scene.count for scene in layer.spool.scenes)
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
        # GDAL does not report every write that fails as it closes a file, so look for the last feature.
        if count and not len(pyogrio.read_arrow(path, skip_features=count - 1)[1]):
            raise OSError("it was cut short")
    except (DataLayerError, DataSourceError) as error:
        raise OSError(str(error)) from error


def _schema(layer: Layer) -> pa.Schema:
    fields = [(name, pa.string() if name in TEXT_COLUMNS else pa.float64()) for name in layer.contents.column_names]
    return pa.schema([*fields, ("geometry", pa.binary())])


def _batches(layer: Layer) -> Iterator[pa.RecordBatch]:
    schema = _schema(layer)
    for columns, shapes in layer.features(layer.crs):
        arrays = [pa.array(column, from_pandas=True) for column in columns.values()]  # which turns NaN into null
        yield pa.record_batch([*arrays, pa.array(to_wkb(shapes))], schema=schema)


WRITERS = {"parquet": write_geoparquet, "fgb": write_flatgeobuf, "shp": write_shapefile}
