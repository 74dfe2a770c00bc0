"""Oriented boxes: their overlap, and the rectangle that they stand for.

A polygon is (..., K, 2) x, y in order around its edge, in either direction. It may be concave.

A rectangle is (..., 5) center x, center y, length, width, angle. Length is the longer side. The angle is the length's
direction in radians, from the x axis towards the y axis (clockwise in an image), in [0, π); a square's is in [0, π/2).
"""

import numpy as np

_PAIRS_AT_ONCE = 2048  # keeps the edge-against-edge arrays in the processor's cache
_ROUNDING = 1e-9


def polygon_areas(polygons: np.ndarray) -> np.ndarray:
    x, y = np.moveaxis(polygons - polygons[..., :1, :], -1, 0)
    return np.abs((x * np.roll(y, -1, axis=-1) - y * np.roll(x, -1, axis=-1)).sum(axis=-1)) / 2


def crosses_itself(corners: np.ndarray) -> np.ndarray:
    """(N,) whether (N, 4, 2) corners are out of order, so that two edges cross: such a shape turns twice each way."""
    points = corners[..., 0] + 1j * corners[..., 1]
    edges = np.roll(points, -1, axis=1) - points
    turns = (edges.conj() * np.roll(edges, -1, axis=1)).imag
    return ((turns > _ROUNDING).sum(axis=1) == 2) & ((turns < -_ROUNDING).sum(axis=1) == 2)


def polygon_intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area that `a` and `b` share. They have the same number of corners, and broadcast against each other."""
    a, b = np.broadcast_arrays(a, b)
    shape, corners = a.shape[:-2], a.shape[-2]
    a, b = a.reshape(-1, corners, 2), b.reshape(-1, corners, 2)
    shared = np.empty(len(a))
    for start in range(0, len(a), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        shared[part] = _shared_areas(a[part], b[part])
    return shared.reshape(shape)


def polygon_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union; 0 where either polygon is empty. For all pairs, pass `a[:, None]` and `b`."""
    area_a, area_b = polygon_areas(a), polygon_areas(b)
    shared = np.minimum(polygon_intersections(a, b), np.minimum(area_a, area_b))
    return shared / np.maximum(area_a + area_b - shared, np.finfo(np.float32).tiny)


def smallest_rectangles(corners: np.ndarray) -> np.ndarray:
    """(N, 5) rectangles of least area around (N, K, 2) points in any order. The cost grows as K³: keep K small."""
    # One side of the answer runs through two of the points.
    first, second = np.triu_indices(corners.shape[1], 1)
    points = corners[..., 0] + 1j * corners[..., 1]
    angles = np.angle(points[:, second] - points[:, first])
    turned = points[:, None] * np.exp(-1j * angles)[..., None]
    best = np.arange(len(points)), (np.ptp(turned.real, axis=2) * np.ptp(turned.imag, axis=2)).argmin(axis=1)
    turned, angle = turned[best], angles[best]

    along, across = np.ptp(turned.real, axis=1), np.ptp(turned.imag, axis=1)
    center = (turned.real.min(axis=1) + along / 2 + 1j * (turned.imag.min(axis=1) + across / 2)) * np.exp(1j * angle)
    period = np.where(np.isclose(along, across, rtol=_ROUNDING), np.pi / 2, np.pi)
    angle = (angle + np.where(across > along, np.pi / 2, 0)) % period
    angle[period - angle < _ROUNDING] = 0
    return np.column_stack([center.real, center.imag, np.maximum(along, across), np.minimum(along, across), angle])


def rectangle_corners(rectangles: np.ndarray) -> np.ndarray:
    """(..., 4, 2) corners, clockwise in an image; at angle 0 the first is the top left."""
    x, y, length, width, angle = np.moveaxis(rectangles, -1, 0)[..., None]
    offsets = (length * np.array([-1, 1, 1, -1]) + 1j * width * np.array([-1, -1, 1, 1])) / 2 * np.exp(1j * angle)
    return np.stack([x + offsets.real, y + offsets.imag], axis=-1)


def _shared_areas(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(N,) intersections of (N, K, 2) polygons, with no clipping and so no special cases.

    A polygon is the sum of the areas under its edges, signed by each edge's direction in x. Multiplying two such sums
    leaves half the signed sum, over pairs of edges, of the area between the two edges.
    """
    origin = a[:, :1]
    left_a, right_a, y_a, slope_a, sign_a = (column[:, None] for column in _edges(a - origin))
    left_b, right_b, y_b, slope_b, sign_b = _edges(b - origin)
    left = np.maximum(left_a, left_b)
    span = np.maximum(np.minimum(right_a, right_b) - left, 0)
    gap_left = y_a + slope_a * (left - left_a) - y_b - slope_b * (left - left_b)
    gap_right = gap_left + (slope_a - slope_b) * span
    gaps = np.abs(gap_left) + np.abs(gap_right)
    # Edges that cross enclose two triangles, which is this much less than the trapezoid.
    crossing = 2 * np.minimum(gap_left * gap_right, 0) / np.maximum(gaps, np.finfo(np.float64).tiny)
    return np.abs((sign_a * sign_b * span * (gaps + crossing)).sum(axis=(0, 1))) / 4


def _edges(polygons: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each edge's left x, right x, y at the left, slope and direction, as (K, N) arrays."""
    x1, y1 = np.ascontiguousarray(polygons.T, np.float64)
    x2, y2 = np.roll(x1, -1, axis=0), np.roll(y1, -1, axis=0)
    run = x2 - x1
    slope = np.divide(y2 - y1, run, out=np.zeros_like(run), where=np.abs(run) > 1e-100)
    return np.minimum(x1, x2), np.maximum(x1, x2), np.where(run > 0, y1, y2), slope, np.sign(run)
