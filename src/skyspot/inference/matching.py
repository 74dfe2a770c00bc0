"""Which boxes from different tiles show the same object: those that agree inside the area that both tiles see."""

from collections.abc import Iterator

import numpy as np
import shapely

from skyspot.geometry import Detections, box_areas, box_iou, clip_boxes
from skyspot.geometry.neighbours import TURNED_IOU_SHARE, Neighbours

MATCH_IOU = 0.4
LIKE_SCORES = 0.2
"""Scores are alike when the lower is at least this fraction of the higher."""
MOST_PAIRS = 1_000_000
"""Where two tiles have more pairs of nearby boxes than this, each box is compared only with its `NEAREST` few."""
NEAREST = 3
PX_PER_DOUBLING = 8
"""In that search, how far apart a doubling of the score sets two boxes."""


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
            in_a, a = _parts_inside(views.boxes, firsts[one], firsts[one + 1], shared[other])
            if not len(a):
                continue
            in_b, b = _parts_inside(views.boxes, firsts[other], firsts[other + 1], shared[other])
            if not len(b):
                continue
            i, j = _candidates(views[in_a].replace(boxes=a), views[in_b].replace(boxes=b))
            if views.corners is not None and box_areas(shared[other]):
                ious = _turned_ious(views.corners[in_a], views.corners[in_b], i, j, shared[other])
            else:
                ious = box_iou(a.take(i, axis=0), b.take(j, axis=0))
            agree = ious >= MATCH_IOU
            yield in_a[i[agree]], in_b[j[agree]], ious[agree], box_areas(a)[i[agree]]


def _parts_inside(boxes: np.ndarray, start: int, stop: int, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices, from `start` to `stop`, of the boxes that reach into `shared`, and their parts there."""
    x1, y1, x2, y2 = boxes[start:stop].T
    touching = start + np.flatnonzero((x1 <= shared[2]) & (y1 <= shared[3]) & (x2 >= shared[0]) & (y2 >= shared[1]))
    parts = clip_boxes(boxes[touching], tuple(shared))
    parts[:, 2:] += shared[2:] == shared[:2]  # tiles with no overlap share a line: give it a width
    solid = box_areas(parts) > 0
    return touching[solid], parts[solid]


def _candidates(a: Detections, b: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Indices into `a` and `b` of the pairs that could agree. In a dense pile, only each box's likeliest few."""
    near = Neighbours(np.vstack([a.boxes, b.boxes]), MATCH_IOU if a.corners is None else MATCH_IOU * TURNED_IOU_SHARE)
    if near.counts[: len(a)].sum() <= MOST_PAIRS:
        i, j = near.of(np.arange(len(a)))
        return i[j >= len(a)], j[j >= len(a)] - len(a)

    from scipy.spatial import KDTree  # slow to import, and most scans never need it

    def nearest(trait_a: np.ndarray, trait_b: np.ndarray) -> np.ndarray:
        tree = KDTree(np.column_stack([b.boxes, trait_b]))
        return tree.query(np.column_stack([a.boxes, trait_a]), range(1, min(NEAREST, len(b)) + 1))[1]

    of_the_class = nearest(a.labels * 1e6, b.labels * 1e6)
    of_like_score = nearest(*(PX_PER_DOUBLING * np.log2(side.scores.clip(min=1e-9)) for side in (a, b)))
    j = np.hstack([of_the_class, of_like_score])
    return np.arange(len(a)).repeat(j.shape[1]), j.ravel()


def _turned_ious(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The IoUs of oriented boxes `a[i]` and `b[j]`, each (4, 2) corners, as far as they lie in `shared`."""
    a, b = (shapely.convex_hull(shapely.linestrings(corners)) & shapely.box(*shared) for corners in (a, b))
    common = shapely.area(a[i] & b[j])
    return common / np.maximum(shapely.area(a)[i] + shapely.area(b)[j] - common, np.finfo(float).tiny)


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
