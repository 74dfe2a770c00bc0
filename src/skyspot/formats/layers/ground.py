"""Positions on the Earth, and true lengths and areas there, whatever the CRS.

pyproj is imported where it is used, here and in the writers, since a photograph's scan has no need to wait for it.
"""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import shapely

from skyspot.imagery import SceneHeader

if TYPE_CHECKING:
    from pyproj import Transformer

LON_LAT = "EPSG:4326"
EQUAL_AREA = "EPSG:6933"
SCALE_CELL_PX = 256  # a scene's scale is taken to be constant over this distance
EDGE_PIECES = 64  # a straight edge curves in another CRS, so it is carried over in pieces


@lru_cache(maxsize=128)
def on_earth(crs: str) -> bool:
    """Whether a CRS can be tied to longitude and latitude. A site's local grid cannot, nor can another planet's."""
    from pyproj.exceptions import ProjError

    try:
        _transformer(crs, LON_LAT)
    except ProjError:
        return False
    return True


def crs_of(header: SceneHeader) -> str | None:
    """The scene's CRS as WKT, or None if the scene has no place on the Earth."""
    crs = header.georeference and header.georeference.crs.to_wkt()
    return crs if crs and on_earth(crs) else None


@lru_cache(maxsize=128)
def _transformer(source: str, target: str) -> "Transformer":
    from pyproj import Transformer

    return Transformer.from_crs(source, target, always_xy=True)


def reproject_points(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """(..., 2) x, y from one CRS to another; infinite where the target does not reach."""
    if source == target:
        return points
    return np.stack(_transformer(source, target).transform(points[..., 0], points[..., 1]), axis=-1)


def place_points(points_px: np.ndarray, header: SceneHeader, crs: str) -> np.ndarray:
    """(..., 2) scene pixels to x, y in `crs`."""
    source = crs_of(header)
    assert header.georeference and source
    return reproject_points(header.georeference.to_map(points_px), source, crs)


def place_objects(points_px: np.ndarray, header: SceneHeader, crs: str) -> np.ndarray:
    """As `place_points`; but in `LON_LAT`, from -180 to 180 even where the scene counts from 0 to 360."""
    points = place_points(points_px, header, crs)
    if crs == LON_LAT:
        points[..., 0] -= 360 * (points[..., 0] > 180)
    return points


def place_area(area_px: shapely.Geometry, header: SceneHeader, crs: str) -> shapely.MultiPolygon:
    """An area in scene pixels, in `crs`."""
    pieces = shapely.segmentize(area_px, max(header.width, header.height) / EDGE_PIECES)
    return _mended(shapely.transform(pieces, lambda points: place_points(points, header, crs)), crs)


def reproject_area(area: shapely.Geometry, source: str, target: str) -> shapely.MultiPolygon:
    """An area from one CRS to another; empty if the target does not reach it."""
    if area.area:
        x1, y1, x2, y2 = area.bounds
        area = shapely.segmentize(area, max(x2 - x1, y2 - y1) / EDGE_PIECES)
        area = shapely.transform(area, lambda points: reproject_points(points, source, target))
    return _mended(area, target)


def area_km2(area: shapely.Geometry, crs: str) -> float:
    """The area on the ellipsoid."""
    on_globe = reproject_area(area, crs, LON_LAT)  # and so cut at the antimeridian
    return shapely.transform(on_globe, lambda points: reproject_points(points, LON_LAT, EQUAL_AREA)).area / 1e6


def sides_m(objects_px: np.ndarray, header: SceneHeader) -> np.ndarray | None:
    """Measure (N, 4, 2) outlines in scene pixels.

    Returns:
        (N, 2, 2) two adjacent sides of each, as metres east and north (right and up, without georeferencing), or None
        if the scene's scale is unknown.
    """
    a, b, c, d = objects_px.transpose(1, 0, 2)
    sides_px = np.stack([(b - a + c - d) / 2, (d - a + c - b) / 2], axis=1)  # opposite sides of a label may differ
    if crs_of(header) is None:
        return None if header.pixel_size_m is None else sides_px * header.pixel_size_m * (1, -1)
    from pyproj import Geod

    cell_x, cell_y = ((a + c) / 2 // SCALE_CELL_PX).T
    cells, cell_of_object = np.unique(cell_x + 1j * cell_y, return_inverse=True)
    middles = (np.column_stack([cells.real, cells.imag]) + 0.5) * SCALE_CELL_PX
    middles = middles.clip(0, (header.width, header.height))
    start = place_points(middles.repeat(2, axis=0), header, LON_LAT)
    end = place_points((middles[:, None] + np.eye(2)).reshape(-1, 2), header, LON_LAT)
    azimuth_deg, _, step_m = Geod(ellps="WGS84").inv(*start.T, *end.T)
    azimuth = np.radians(azimuth_deg)
    pixel_steps_m = np.column_stack([np.sin(azimuth) * step_m, np.cos(azimuth) * step_m]).reshape(-1, 2, 2)
    return sides_px @ pixel_steps_m[cell_of_object]


@lru_cache(maxsize=128)
def in_degrees(crs: str) -> bool:
    from pyproj import CRS

    return CRS(crs).is_geographic


def beyond_degrees(shapes: np.ndarray) -> np.ndarray:
    """(N,) whether each shape has a coordinate too large for a longitude or a latitude."""
    return (np.abs(shapely.bounds(shapes)) > (360, 90, 360, 90)).any(axis=1)


def _mended(area: shapely.Geometry, crs: str) -> shapely.MultiPolygon:
    """Valid polygons, cut in two where they cross the antimeridian."""
    points = shapely.get_coordinates(area)
    if not len(points) or not np.isfinite(points).all():
        return shapely.MultiPolygon()
    x = points[:, 0]
    if in_degrees(crs) and max(np.ptp(x), x.max()) > 180 > np.ptp(x % 360):
        whole = _valid(shapely.transform(area, lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]])))
        beyond = shapely.transform(whole & shapely.box(180, -90, 360, 90), lambda xy: xy - (360, 0))
        area = beyond | (whole & shapely.box(0, -90, 180, 90))
    return shapely.MultiPolygon([part for part in shapely.get_parts(_valid(area)) if part.area])


def _valid(area: shapely.Geometry) -> shapely.Geometry:
    return shapely.make_valid(area, method="structure", keep_collapsed=False)
