"""Placing a GDAL data set: its georeferencing, and which way up it stands."""

import logging
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import TiffImagePlugin
from rasterio.crs import CRS

from skyspot.errors import SkyspotError
from skyspot.imagery.georeference import Georeference
from skyspot.imagery.orientation import EXIF_ORIENTATION, Orientation
from skyspot.imagery.quiet import quietly
from skyspot.imagery.remote import is_remote

log = logging.getLogger(__name__)

BIGTIFF_VERSION = 43  # whose header is twice as long


def read_georeference(dataset: rasterio.DatasetReader, name: str) -> Georeference | None:
    """None, with a warning, where the file says only part of what it takes to place it on a map."""
    centre = dataset.width / 2, dataset.height / 2
    points, points_crs = dataset.gcps
    if not dataset.transform.is_identity:
        georeference = Georeference(dataset.crs or _sidecar_crs(dataset.name), dataset.transform, centre)
    elif points:
        georeference = Georeference(points_crs, None, centre, tuple((p.col, p.row, p.x, p.y) for p in points))
    else:
        if dataset.rpcs:
            log.warning(
                "%s is placed only by a sensor model, so results are in pixels. Orthorectify it for a map.", name
            )
        return None

    crs = georeference.crs
    if not crs or not (crs.is_geographic or crs.is_projected):
        log.warning("%s has coordinates but no map CRS, so results are in pixels. Assign one to get a map.", name)
        return None
    if _is_flat(georeference):
        raise SkyspotError(f"{name} has georeferencing that maps it onto a line. Mend its transform or control points.")
    if not all(size > 0 for size in georeference.pixel_size_m):
        raise SkyspotError(f"{name} has coordinates that lie outside its CRS ({crs}). Assign the right CRS to it.")
    return georeference


def read_orientation(dataset: rasterio.DatasetReader, georeference: Georeference | None) -> Orientation:
    if dataset.driver != "GTiff":
        code = dataset.tags().get("EXIF_Orientation", "")
        return Orientation(int(code) if code.isdecimal() else 1)
    if georeference is not None or is_remote(dataset.name) or dataset.count > 4:
        return Orientation()
    try:  # GDAL does not report a TIFF's orientation, and Pillow would refuse to open a large one as an image.
        with quietly(), Path(dataset.name).open("rb") as file:
            header = file.read(16)
            tags = TiffImagePlugin.ImageFileDirectory_v2(header if BIGTIFF_VERSION in header[2:4] else header[:8])
            file.seek(tags.next)
            tags.load(file)
            return Orientation(tags.get(EXIF_ORIENTATION))
    except (OSError, SyntaxError, ValueError, struct.error):  # a layout beyond Pillow, and so no camera's
        return Orientation()


def turned(georeference: Georeference, orientation: Orientation, width: int, height: int) -> Georeference:
    """The georeference of a stored image of this size, for its upright pixels."""
    to_stored = Affine(*orientation.to_stored(width, height))
    points = [(~to_stored @ (column, row), x, y) for column, row, x, y in georeference.control_points]
    return replace(
        georeference,
        transform=None if georeference.transform is None else georeference.transform @ to_stored,
        centre_px=~to_stored @ georeference.centre_px,
        control_points=tuple((column, row, x, y) for (column, row), x, y in points),
    )


def _sidecar_crs(path: str) -> CRS | None:
    """The .prj that often comes with a world file, which GDAL's picture drivers do not read."""
    sidecar = Path(path).with_suffix(".prj")
    if is_remote(path) or not sidecar.is_file():
        return None
    try:
        return CRS.from_wkt(sidecar.read_text(encoding="utf-8-sig"), morph_from_esri_dialect=True)
    except (OSError, ValueError) as error:
        raise SkyspotError(f"{sidecar} does not give a CRS: {error}. Save it as WKT in UTF-8, or remove it.") from error


def _is_flat(georeference: Georeference) -> bool:
    if georeference.transform is not None:
        return georeference.transform.is_degenerate
    points = np.array(georeference.control_points)
    spread = points - points[0]
    return min(np.linalg.matrix_rank(spread[:, :2]), np.linalg.matrix_rank(spread[:, 2:])) < 2
