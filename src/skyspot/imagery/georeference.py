"""Where a scene's pixels lie on the map, and how large they are on the ground."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from affine import Affine
    from pyproj import Geod, Transformer
    from rasterio.crs import CRS
    from rasterio.transform import GCPTransformer


@dataclass(frozen=True)
class Georeference:
    """Scene pixels to map coordinates and back. Pixel (0, 0) is the outer corner of the top-left pixel.

    Map coordinates are x then y (longitude then latitude), whatever order the CRS declares.
    """

    crs: "CRS"
    transform: "Affine | None"  # None when control points place the scene
    centre_px: tuple[float, float] = (0.0, 0.0)  # where the pixel size is measured
    control_points: tuple[tuple[float, float, float, float], ...] = ()  # pixel x, pixel y, map x, map y

    def to_map(self, points_px: np.ndarray) -> np.ndarray:
        """(..., 2) scene pixels to (..., 2) float64 in the CRS's units."""
        points = np.asarray(points_px, np.float64)
        if self.transform is not None:
            return _apply(self.transform, points)
        if not points.size:
            return points
        x, y = points.reshape(-1, 2).T
        with self._polynomial() as polynomial:
            return np.column_stack(polynomial.xy(y, x, offset="ul")).reshape(points.shape)

    def to_pixels(self, points_map: np.ndarray) -> np.ndarray:
        """(..., 2) in the CRS's units to (..., 2) float64 scene pixels."""
        points = np.asarray(points_map, np.float64)
        if self.transform is not None:
            return _apply(~self.transform, points)
        if not points.size:
            return points
        with self._polynomial() as polynomial:

            def invert(on_map: np.ndarray) -> np.ndarray:
                rows, columns = polynomial.rowcol(*on_map.reshape(-1, 2).T, op=np.positive)
                return np.column_stack([columns, rows]).reshape(points.shape)

            # GDAL fits the two directions apart, so they disagree a little. One correction closes the round trip.
            guess = invert(points)
            return 2 * guess - invert(self.to_map(guess))

    @cached_property
    def pixel_size_m(self) -> tuple[float, float]:
        """True metres along a pixel's x and y sides, on the ellipsoid. NaN where the scene lies off the CRS's map."""
        to_angles, degrees_per_unit, ellipsoid = _geodesy(self.crs.to_wkt())
        x, y = self.to_map(np.add(self.centre_px, [(-0.5, 0), (0, -0.5), (0.5, 0), (0, 0.5)])).T
        lon, lat = np.multiply(to_angles.transform(x, y), degrees_per_unit)
        across, down = ellipsoid.inv(lon[:2], lat[:2], lon[2:], lat[2:])[2]
        return float(across), float(down)

    def _polynomial(self) -> "GCPTransformer":
        """GDAL's default fit to control points, which is also how a GIS draws the scene."""
        from rasterio.control import GroundControlPoint
        from rasterio.transform import GCPTransformer

        return GCPTransformer([GroundControlPoint(row, col, x, y, id="0") for col, row, x, y in self.control_points])


def _apply(transform: "Affine", points: np.ndarray) -> np.ndarray:
    x, y = points[..., 0], points[..., 1]
    return np.stack(
        [transform.a * x + transform.b * y + transform.c, transform.d * x + transform.e * y + transform.f], -1
    )


@lru_cache(maxsize=64)
def _geodesy(wkt: str) -> "tuple[Transformer, float, Geod]":
    """From a CRS to the angles of its own datum, which needs no grid file; their unit in degrees; its ellipsoid."""
    import pyproj

    crs = pyproj.CRS(wkt)
    angles, ellipsoid = crs.geodetic_crs, crs.get_geod()
    assert angles is not None and ellipsoid is not None, "only geographic and projected CRSs become a Georeference"
    unit = math.degrees(angles.axis_info[0].unit_conversion_factor)
    return pyproj.Transformer.from_crs(crs, angles, always_xy=True), unit, ellipsoid
