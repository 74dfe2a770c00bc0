"""Small seeded rasters for tests."""

import warnings

import numpy as np
import rasterio
from affine import Affine
from rasterio.errors import NotGeoreferencedWarning

UTM = "EPSG:32633"


def texture(width, height, bands=3, dtype="uint8", seed=0, low=20, high=200):
    """(height, width, bands) of noise between `low` and `high`."""
    return np.random.default_rng(seed).uniform(low, high, (height, width, bands)).astype(dtype)


def north_up(pixel_size=0.5, west=500_000.0, north=5_000_000.0):
    return Affine(pixel_size, 0, west, 0, -pixel_size, north)


def write_raster(path, pixels, *, crs=UTM, transform=None, mask=None, descriptions=None, overviews=(), **options):
    """Write (H, W) or (H, W, bands) as a GeoTIFF, at 0.5 m in UTM unless told otherwise, and return the path.

    `crs=None` leaves it without georeferencing. `mask` is (H, W), True where valid. `options` go to `rasterio.open`:
    `nodata`, `tiled`, `compress`, `driver` and so on.
    """
    pixels = np.atleast_3d(pixels)
    height, width, count = pixels.shape
    if transform is None and crs is not None and "gcps" not in options:
        transform = north_up()
    profile = {"driver": "GTiff", "width": width, "height": height, "count": count, "dtype": pixels.dtype} | options
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(path, "w", crs=crs, transform=transform, **profile) as dataset,
    ):
        dataset.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            dataset.write_mask(mask)
        if descriptions is not None:
            dataset.descriptions = descriptions
        if overviews:
            dataset.build_overviews(list(overviews), rasterio.enums.Resampling.average)
    return path
