"""Which boxes from different tiles show the same object: those that agree inside the area that both tiles see."""

from collections.abc import Iterator

import numpy as np
import shapely

from skyspot.geometry import Detections, box_areas, box_iou, clip_boxes

MATCH_IOU = 0.4
LIKE_SCORES = 0.2
"""Scores are alike when the lower is at least this fraction of the higher."""
LARGEST_MATRIX = 100_000
NEAREST = 4


def group_views(views: Detections, tiles: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Number the objects that `views` show, from 0. No object gets two views from one tile.

    Args:
        views: What the tiles saw, in scene pixels.
        tiles: (N,) ascending indices into `windows`: the tile that gave each view.
        windows: (T, 4) x1, y1, x2, y2 of the tiles.
    """
    seen, firsts, places = np.unique(tiles, return_index=True, return_inverse=True)
    links = list(_links(views, windows[seen], np.append(firsts, len(views))))
    if not links:
        return np.arange(len(views))
    a, b, ious, areas = (np.concatenate(column) for column in zip(*links, strict=True))
    # Like scores go first, so that a faint guess never takes the partner of a confident box. Where IoUs tie, as in
    # a narrow corner, the larger area is the better evidence.
    low, high = np.minimum(views.scores[a], views.scores[b]), np.maximum(views.scores[a], views.scores[b])
    order = np.lexsort((-areas, -ious.round(6), views.labels[a] != views.labels[b], low < LIKE_SCORES * high))
    return np.unique(_join(a[order], b[order], places), return_inverse=True)[1]


def _links(views: Detections, windows: np.ndarray, firsts: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """For each two tiles that meet: the indices of boxes that agree, their IoUs, and their areas where both see."""
    for one, window in enumerate(windows):
        shared = np.hstack([np.maximum(windows[:one, :2], window[:2]), np.minimum(windows[:one, 2:], window[2:])])
        for other in np.flatnonzero((shared[:, 2:] >= shared[:, :2]).all(axis=1)):
            in_a, a = _parts_inside(views.boxes[firsts[one] : firsts[one + 1]], shared[other])
            if not len(a):
                continue
            in_b, b = _parts_inside(views.boxes[firsts[other] : firsts[other + 1]], shared[other])
            i, j, ious = _overlapping(a, b)
            ones, others = firsts[one] + in_a[i], firsts[other] + in_b[j]
            if views.corners is not None and box_areas(shared[other]):
                ious = _turned_ious(views.corners[ones], views.corners[others], shared[other])
            agree = ious >= MATCH_IOU
            yield ones[agree], others[agree], ious[agree], box_areas(a[i[agree]])


def _parts_inside(boxes: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the boxes that reach into `shared`, and their parts there."""
    touching = np.flatnonzero((boxes[:, :2] <= shared[2:]).all(axis=1) & (boxes[:, 2:] >= shared[:2]).all(axis=1))
    parts = clip_boxes(boxes[touching], tuple(shared))
    parts[:, 2:] += shared[2:] == shared[:2]  # tiles with no overlap share a line: give it a width
    solid = box_areas(parts) > 0
    return touching[solid], parts[solid]


def _overlapping(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Indices into `a` and `b` of the pairs that overlap, and their IoUs. In a crowd, only the nearest few."""
    if len(a) * len(b) <= LARGEST_MATRIX or len(b) <= NEAREST:
        ious = box_iou(a[:, None], b)
        i, j = np.nonzero(ious)
        return i, j, ious[i, j]

    from scipy.spatial import KDTree  # slow to import, and most scans never need it

    nearest = KDTree(b).query(a, NEAREST)[1]
    ious = box_iou(a[:, None], b[nearest])
    i, rank = np.nonzero(ious)
    return i, nearest[i, rank], ious[i, rank]


def _turned_ious(a: np.ndarray, b: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """(N,) IoUs of the parts of (N, 4, 2) oriented boxes that lie in `shared`."""
    a, b = (shapely.convex_hull(shapely.linestrings(corners)) & shapely.box(*shared) for corners in (a, b))
    common = shapely.area(a & b)
    return common / np.maximum(shapely.area(a) + shapely.area(b) - common, np.finfo(float).tiny)


def _join(a: np.ndarray, b: np.ndarray, tiles: np.ndarray) -> list[int]:
    """Follow the links in order, passing over any that would give a group two views from one tile."""
    leaders = list(range(len(tiles)))
    tile_sets = [1 << tile for tile in tiles.tolist()]

    def leader(view: int) -> int:
        while leaders[view] != view:
            view = leaders[view]
        return view

    for view, partner in zip(a.tolist(), b.tolist(), strict=True):
        one, other = leader(view), leader(partner)
        if not tile_sets[one] & tile_sets[other]:
            leaders[one] = other
            tile_sets[other] |= tile_sets[one]
    return [leader(view) for view in range(len(tiles))]
