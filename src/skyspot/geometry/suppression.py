"""Greedy non-maximum suppression within each class, with no cap and no all-pairs matrix."""

import numpy as np

from skyspot.geometry.detections import Detections
from skyspot.geometry.overlap import box_iou
from skyspot.geometry.polygons import polygon_iou

PAIRS_AT_ONCE = 30_000
"""Bounds memory, and lets the best boxes of a pile remove the rest before those are compared with each other."""


def suppress(detections: Detections, iou: float) -> Detections:
    """Drop each box whose IoU with a kept, better-scored box of its class is over `iou`. The best come first."""
    ranked = detections[np.argsort(-detections.scores, kind="stable")]
    if len(ranked) < 2:
        return ranked
    overlap, shapes = (box_iou, ranked.boxes) if ranked.corners is None else (polygon_iou, ranked.corners)
    rivals = _Rivals(ranked, iou)
    kept = np.ones(len(ranked), bool)
    waiting = np.arange(len(ranked))
    while len(waiting):
        turn = waiting[: max(1, np.searchsorted(rivals.counts[waiting].cumsum(), PAIRS_AT_ONCE))]
        better, worse = rivals.of(turn)
        undecided = (worse > better) & kept[worse]
        better, worse = better[undecided], worse[undecided]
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


class _Rivals:
    """For each box, those of its class whose centres are near enough for their IoU to be over a threshold.

    Centres are sorted by class, horizontal band and x, so a box's rivals are one run in each of a few bands.
    """

    MOST_BANDS = 64

    def __init__(self, objects: Detections, iou: float) -> None:
        centers = objects.centers - objects.centers.min(axis=0)
        extent = centers.max(axis=0)
        # The farthest rival is 1 / iou times as wide, and holds the box at one end. Turned ones get more room.
        sides = ((1 - iou) / 2 if objects.corners is None else 1) / max(iou, 1e-9)
        reach = objects.sizes.clip(min=0) * sides + 1e-3
        low, high = (centers - reach).clip(min=0), np.minimum(centers + reach, extent)
        band_px = max(reach[:, 1].mean(), extent[1] / self.MOST_BANDS)
        row_px = extent[0] + 1

        def bands(points: np.ndarray) -> np.ndarray:
            return objects.labels * (self.MOST_BANDS + 1) + (points[:, 1] / band_px).astype(np.int64)

        keys = bands(centers) * row_px + centers[:, 0]
        self.order = np.argsort(keys)
        keys = keys[self.order]
        self.run_counts = bands(high) - bands(low) + 1
        self.first_runs = self.run_counts.cumsum() - self.run_counts
        rows = _ranges(bands(low), self.run_counts) * row_px
        self.starts = np.searchsorted(keys, rows + low[:, 0].repeat(self.run_counts))
        self.lengths = np.searchsorted(keys, rows + high[:, 0].repeat(self.run_counts), "right") - self.starts
        self.counts = np.add.reduceat(self.lengths, self.first_runs)

    def of(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of indices: each of `boxes`, and each of its rivals."""
        runs = _ranges(self.first_runs[boxes], self.run_counts[boxes])
        return boxes.repeat(self.counts[boxes]), self.order[_ranges(self.starts[runs], self.lengths[runs])]


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each pair, end to end."""
    return (starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum())
