"""Greedy non-maximum suppression within each class, with no cap and no all-pairs matrix."""

import numpy as np

from skyspot.geometry.detections import Detections
from skyspot.geometry.neighbours import TURNED_IOU_SHARE, Neighbours
from skyspot.geometry.overlap import box_iou, intersections
from skyspot.geometry.polygons import polygon_areas, polygon_iou

PAIRS_AT_ONCE = 30_000
"""Bounds memory, and lets the best boxes of a pile remove the rest before those are compared with each other."""


def suppress(detections: Detections, iou: float) -> Detections:
    """Drop each box whose IoU with a kept, better-scored box of its class is over `iou`. The best come first."""
    ranked = detections[np.argsort(-detections.scores, kind="stable")]
    if len(ranked) < 2:
        return ranked
    overlap, shapes = (box_iou, ranked.boxes) if ranked.corners is None else (polygon_iou, ranked.corners)
    rivals = Neighbours(ranked.boxes, iou if ranked.corners is None else iou * TURNED_IOU_SHARE, ranked.labels)
    areas = None if ranked.corners is None else polygon_areas(ranked.corners)
    kept = np.ones(len(ranked), bool)
    waiting = np.arange(len(ranked))
    while len(waiting):
        turn = waiting[: max(1, np.searchsorted(rivals.counts[waiting].cumsum(), PAIRS_AT_ONCE))]
        better, worse = rivals.of(turn)
        undecided = (worse > better) & kept[worse]
        better, worse = better[undecided], worse[undecided]
        if areas is not None:  # polygons share no more than their upright boxes do, which is far cheaper to find
            most = intersections(ranked.boxes.take(better, axis=0), ranked.boxes.take(worse, axis=0))
            possible = most * (1 + iou) >= iou * (areas[better] + areas[worse])
            better, worse = better[possible], worse[possible]
        clash = overlap(shapes.take(better, axis=0), shapes.take(worse, axis=0)) > iou
        kept = _settle(kept, better[clash], worse[clash])
        waiting = waiting[len(turn) :]
        waiting = waiting[kept[waiting]]
    return ranked[kept]


def _settle(kept: np.ndarray, better: np.ndarray, worse: np.ndarray) -> np.ndarray:
    """Remove each `worse` box whose `better` one is itself kept. Each pass gets one more link of every chain right."""
    guess = kept
    while True:
        outcome = kept.copy()
        outcome[worse[guess[better]]] = False
        if np.array_equal(outcome, guess):
            return outcome
        guess = outcome
