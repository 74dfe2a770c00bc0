"""Which detections overlap which objects, in all images at once and without trying every pair."""

from typing import NamedTuple

import numpy as np

from skyspot.geometry import NO_CLASS, Detections, Flag, box_areas, intersections
from skyspot.geometry.neighbours import joined_ranges
from skyspot.geometry.polygons import polygon_areas, polygon_intersections
from skyspot.scoring.protocols import Protocol

_LAST_CELL = 2**18 - 1  # leaves 27 bits of a key for the image and class


class Pairs(NamedTuple):
    """(P,) rows of detections, rows of labels, and how much each pair overlaps."""

    found: np.ndarray
    truth: np.ndarray
    overlap: np.ndarray

    def select(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.found[rows], self.truth[rows], self.overlap[rows])


def is_crowd(truth: Detections) -> np.ndarray:
    """(N,) which labels mark ground, and so excuse any number of detections that lie on it."""
    return (truth.flags & (Flag.CROWD | Flag.IGNORE_REGION) != 0) | (truth.labels == NO_CLASS)


def overlapping_pairs(
    truth: Detections, truth_images: np.ndarray, found: Detections, found_images: np.ndarray, protocol: Protocol
) -> Pairs:
    """Every detection and label of one image and class that overlap by half or more. Regions have every class."""
    # A box that lies half inside another has its center there. Other shapes can reach out by less than their size.
    margin = 1 if protocol.overlap == "box" else truth.sizes.max(axis=1, keepdims=True)
    reach = truth.boxes + margin * np.array([-1, -1, 1, 1])
    stride = max(truth.labels.max(initial=0), found.labels.max(initial=0)) + 1
    objects, regions = np.flatnonzero(truth.labels != NO_CLASS), np.flatnonzero(truth.labels == NO_CLASS)
    centers = found.centers
    near_object, which_object = _points_near_boxes(
        centers, found_images * stride + found.labels, reach[objects], (truth_images * stride + truth.labels)[objects]
    )
    near_region, which_region = _points_near_boxes(centers, found_images, reach[regions], truth_images[regions])
    found_rows = np.concatenate([near_object, near_region])
    truth_rows = np.concatenate([objects[which_object], regions[which_region]])

    measure = _closeness if protocol.overlap == "distance" else _overlap
    pairs = Pairs(found_rows, truth_rows, measure(found, found_rows, truth, truth_rows, protocol))
    return pairs.select(pairs.overlap >= protocol.thresholds[0])


def _overlap(
    found: Detections, found_rows: np.ndarray, truth: Detections, truth_rows: np.ndarray, protocol: Protocol
) -> np.ndarray:
    """IoU, or for a crowd the share of the detection that lies in it."""
    grow = np.array([0, 0, 1, 1]) * protocol.inclusive_pixels
    found_boxes, truth_boxes = found.boxes[found_rows] + grow, truth.boxes[truth_rows] + grow
    shared = intersections(found_boxes, truth_boxes)
    if protocol.overlap == "polygon":
        found_outlines, truth_outlines = found.outlines, truth.outlines
        own, other = polygon_areas(found_outlines)[found_rows], polygon_areas(truth_outlines)[truth_rows]
        # The upright boxes share at least what the polygons do, which settles most pairs cheaply.
        close = shared >= own / 2
        shared[close] = polygon_intersections(found_outlines[found_rows[close]], truth_outlines[truth_rows[close]])
        shared = np.minimum(shared, np.minimum(own, other))
    else:
        own, other = box_areas(found_boxes), box_areas(truth_boxes)
    whole = np.where(is_crowd(truth)[truth_rows], own, own + other - shared)
    return np.divide(shared, whole, out=np.zeros_like(shared), where=whole > 0)


def _closeness(
    found: Detections, found_rows: np.ndarray, truth: Detections, truth_rows: np.ndarray, protocol: Protocol
) -> np.ndarray:
    """1 − distance between centers / the label's size, or for a crowd whether the center lies in it."""
    offsets, sizes = found.centers[found_rows] - truth.centers[truth_rows], truth.sizes[truth_rows]
    closeness = 1 - np.hypot(*offsets.T) / np.maximum(sizes.max(axis=1), np.finfo(np.float32).tiny)
    return np.where(is_crowd(truth)[truth_rows], (np.abs(offsets) <= sizes / 2).all(axis=1), closeness)


def _points_near_boxes(
    points: np.ndarray, point_groups: np.ndarray, boxes: np.ndarray, box_groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of each point and box of one group where the point lies in the box, and of some where it nearly does.

    Points are sorted by group, grid row and grid column, so the points under one grid row of a box are one run.
    """
    if not len(boxes):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    cell = np.maximum(np.abs(boxes[:, 2:] - boxes[:, :2]).mean(axis=0) / (8, 2), 1)

    def cells(xy: np.ndarray) -> np.ndarray:
        return (xy / cell).clip(0, _LAST_CELL).astype(np.int64).T

    def key(group: np.ndarray, column: np.ndarray, row: np.ndarray) -> np.ndarray:
        return (group * (_LAST_CELL + 1) + row) * (_LAST_CELL + 1) + column

    keys = key(point_groups, *cells(points))
    order = np.argsort(keys)
    keys = keys[order]
    (left, top), (right, bottom) = cells(boxes[:, :2]), cells(boxes[:, 2:])
    box, row = _expand_ranges(top, bottom + 1)
    run, place = _expand_ranges(
        np.searchsorted(keys, key(box_groups[box], left[box], row)),
        np.searchsorted(keys, key(box_groups[box], right[box], row), side="right"),
    )
    return order[place], box[run]


def _expand_ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every integer in every range: which range, and the integer."""
    lengths = np.maximum(stops - starts, 0)
    return np.arange(len(starts)).repeat(lengths), joined_ranges(starts, lengths)
