"""GeoJSON as RFC 7946 has it: longitude and latitude, anticlockwise rings."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.layers.ground import LON_LAT
from skyspot.formats.layers.layer import TEXT_COLUMNS, Layer

POSITION = "[%.9f,%.9f]"  # to a tenth of a millimetre


def write(layer: Layer, path: Path) -> None:
    contents = layer.contents
    # One template for every feature is several times as fast as `json.dumps`.
    properties = ",".join(f'"{name}":%s' for name in contents.column_types)
    coordinates = POSITION if contents.points else f"[[{','.join([POSITION] * 5)}]]"
    geometry = f'{{"type":"{contents.geometry_type}","coordinates":{coordinates}}}'
    template = f'{{"type":"Feature","properties":{{{properties}}},"geometry":{geometry}}}'
    quoted = cache(json.dumps)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(f'{{"type":"FeatureCollection","name":"{contents.name}","features":[')
        separator = "\n"
        for feature in _features_of(layer.extends) if layer.extends else ():
            file.write(separator + json.dumps(feature))
            separator = ",\n"
        for columns, shapes in layer.features(LON_LAT):
            values = [
                [quoted(text) for text in column] if name in TEXT_COLUMNS else _numbers(column)
                for name, column in columns.items()
            ]
            rows = zip(*values, *shapes.reshape(len(shapes), -1).T.tolist(), strict=True)
            file.write(separator + ",\n".join(template % row for row in rows))
            separator = ",\n"
        file.write("\n]}\n")


def image_names(path: Path) -> set[str]:
    """The scenes of which an existing file holds objects."""
    return {(feature.get("properties") or {}).get("image", "") for feature in _features_of(path)}


def _features_of(path: Path) -> list[dict]:
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        collection = json.loads(path.read_bytes())
        if not CRS(collection["crs"]["properties"]["name"] if "crs" in collection else LON_LAT).equals(
            LON_LAT, ignore_axis_order=True
        ):
            raise ValueError("it is no longer in longitude and latitude")
        return collection["features"]
    except (ValueError, LookupError, TypeError, CRSError) as error:
        raise SkyspotError(f"{path} cannot be added to: {error}. Write the new scenes to another file.") from error


def _numbers(column: np.ndarray) -> list[float | str]:
    return np.where(np.isfinite(column), column.astype(object), "null").tolist()
