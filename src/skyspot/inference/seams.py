"""Turn what overlapping tiles saw into each object once, a row of tiles at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from skyspot.geometry import Detections, boxes_around
from skyspot.geometry.polygons import rectangle_corners, smallest_rectangles
from skyspot.inference.matching import group_views

CUT_PX = 2.0
"""A box this near an inner edge of its tile may go on beyond it."""


@dataclass(frozen=True)
class Seam:
    """How far a scan has come: all that the next row of tiles needs to know of the rows before it."""

    rows_done: int = 0
    views: Detections = field(default_factory=Detections)  # of the objects that reach into the next row
    tiles: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # the tile that gave each view


class SeamMerger:
    """Merges the rows of one grid, from the top.

    Args:
        windows: (rows, columns, 4) x1, y1, x2, y2 of the tiles.
        seam: Where to start.
    """

    def __init__(self, windows: np.ndarray, seam: Seam) -> None:
        self.windows = windows
        self.seam = seam
        low, high = windows[..., :2], windows[..., 2:]
        # The part of each tile in which a box is surely whole. The scene's own edges cut nothing.
        self.rooms = np.concatenate(
            [np.where(low == low[0, 0], -np.inf, low + CUT_PX), np.where(high == high[-1, -1], np.inf, high - CUT_PX)],
            axis=2,
        )

    def add_row(self, found: Sequence[Detections]) -> Detections:
        """Take what each tile of the next row saw, in scene pixels. Return the objects that no later row can change."""
        row, (rows, columns) = self.seam.rows_done, self.windows.shape[:2]
        views = Detections.concatenate([self.seam.views, *found])
        if rows == columns == 1 or not len(views):
            self.seam = Seam(row + 1)
            return views
        new_tiles = np.repeat(row * columns + np.arange(columns), [len(part) for part in found])
        tiles = np.concatenate([self.seam.tiles, new_tiles])
        groups = group_views(views, tiles, self.windows.reshape(-1, 4))
        extents = _extents(views.boxes, groups)

        rooms = self.rooms.reshape(-1, 4)[tiles]
        whole = (extents[groups, :2] >= rooms[:, :2]).all(axis=1) & (extents[groups, 2:] <= rooms[:, 2:]).all(axis=1)
        ranked = np.lexsort((-views.scores, ~whole, groups))
        best = ranked[np.diff(groups[ranked], prepend=-1) > 0]
        in_pieces = ~whole[best]
        stray = in_pieces.copy()
        stray[in_pieces] = self._some_tile_has_room(extents[in_pieces])
        unfinished = extents[:, 3] >= (self.windows[row + 1, 0, 1] if row + 1 < rows else np.inf)

        self.seam = Seam(row + 1, views[unfinished[groups]], tiles[unfinished[groups]])
        objects = views[best].replace(boxes=np.where(in_pieces[:, None], extents, views.boxes[best]))
        if objects.corners is not None:
            for group in np.flatnonzero(in_pieces & ~stray & ~unfinished):
                objects.corners[group] = _rectangle_around(views.outlines[groups == group])
            objects = objects.replace(boxes=boxes_around(objects.corners))
        return objects[~stray & ~unfinished]

    def _some_tile_has_room(self, boxes: np.ndarray) -> np.ndarray:
        """Whether a tile holds each box with room to spare, and so has the last word on it."""
        columns, rows = self.rooms[0, :, 0::2], self.rooms[:, 0, 1::2]
        column = np.searchsorted(columns[:, 0], boxes[:, 0], "right") - 1
        row = np.searchsorted(rows[:, 0], boxes[:, 1], "right") - 1
        return (boxes[:, 2] <= columns[column, 1]) & (boxes[:, 3] <= rows[row, 1])


def _extents(boxes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(groups, 4) the box around each group's boxes."""
    order = np.argsort(groups)
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    return np.hstack([np.minimum.reduceat(boxes[order, :2], firsts), np.maximum.reduceat(boxes[order, 2:], firsts)])


def _rectangle_around(pieces: np.ndarray) -> np.ndarray:
    """(4, 2) corners of the smallest rectangle around (N, 4, 2) pieces."""
    return rectangle_corners(smallest_rectangles(pieces.reshape(1, -1, 2)))[0]
