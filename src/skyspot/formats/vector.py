"""Labels in any vector file that GDAL reads, and in GeoParquet."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.columns import Attributes, Table
from skyspot.formats.folders import split_of_file
from skyspot.formats.layers import geopackage, scenes
from skyspot.formats.layers.layer import DETECTIONS
from skyspot.formats.placing import add_shapes
from skyspot.formats.sheet import Sheet
from skyspot.formats.text import as_text, check_file, listed, read_bytes, read_json

log = logging.getLogger(__name__)

PARQUET_SUFFIXES = (".parquet", ".geoparquet")
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".shp", ".fgb", ".kml", ".gml", *PARQUET_SUFFIXES)


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    for path in sources:
        table, shapes, crs = read_layer(path, sheet.options.layer)
        split = split_of_file(path) if len(sources) > 1 else None
        add_shapes(sheet, table, Attributes(table, sheet), shapes, crs, split)


def read_layer(path: Path, layer: str | None = None) -> tuple[Table, np.ndarray, str | None]:
    """A layer's attributes, its shapely geometries, and the CRS that it declares. By default, the file's first."""
    import geopandas  # takes half a second, which other formats should not pay
    import pandas
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError
    from shapely.errors import GEOSException

    check_file(path)
    try:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            frame = geopandas.read_parquet(path).reset_index(drop=True)
        else:
            layer = _chosen_layer(path, [name for name, kind in pyogrio.list_layers(path) if kind], layer)
            frame = pyogrio.read_dataframe(path, layer, force_2d=True, fid_as_index=True, on_invalid="fix")
            if path.suffix.lower() in (".geojson", ".json"):
                _warn_of_dropped_features(path, frame.geometry.notna().sum())
    except (DataSourceError, DataLayerError, GEOSException, OSError, ValueError) as error:
        cause = str(error).split("; It might help")[0].rstrip(".")
        raise SkyspotError(f"{path} could not be read as a map layer: {cause}. Export it again.") from None

    if (several := frame.geom_type == "MultiPoint").any():  # each of its points marks an object
        frame = pandas.concat([frame[~several], frame[several].explode()]).sort_index(kind="stable")
    fields = frame.drop(columns=frame.geometry.name)
    fields = fields.astype(object).where(fields.notna(), "")
    columns = {str(name): list(map(as_text, fields[name].tolist())) for name in fields}
    table = Table(path, columns, [f"{path}, feature {number}" for number in frame.index])
    placed = frame.crs is not None and (frame.crs.is_geographic or frame.crs.is_projected)
    return table, np.asarray(frame.geometry.array), frame.crs.to_wkt() if placed else None


def _chosen_layer(path: Path, layers: list[str], named: str | None) -> str:
    first = next(iter(layers), None)
    # A GIS that saves the detections again lists them last, which leaves the table of scenes first.
    if not named and first == scenes.LAYER_NAME and (DETECTIONS in layers or geopackage.has_scenes(path)):
        first = DETECTIONS
    layer = named or first
    if layer is None or layer not in layers:
        wanted = f"layer '{layer}'" if layer else "layer of shapes"
        raise SkyspotError(f"{path} has no {wanted}. Its layers are: {listed(layers) or 'none'}.")
    if not named and (others := [name for name in layers if name not in (layer, scenes.LAYER_NAME)]):
        log.info(f"{path.name}: reading its layer '{layer}', and not {listed(others)}.")
    return layer


def _warn_of_dropped_features(path: Path, shapes_read: int) -> None:
    """GDAL passes in silence over a feature of any other type. A count of a word spares most files a second parsing."""
    if read_bytes(path).count(b'"coordinates"') <= shapes_read:
        return
    with suppress(SkyspotError, AttributeError):  # GDAL also reads what is not strictly GeoJSON
        features = enumerate(read_json(path).get("features", ()))
        if dropped := [number for number, feature in features if feature and feature.get("type") != "Feature"]:
            log.warning(
                f'{path}: features whose "type" is not "Feature", left out: {len(dropped):,} '
                f"(numbers {listed(dropped, 3)}, counting from 0). Correct their type."
            )
