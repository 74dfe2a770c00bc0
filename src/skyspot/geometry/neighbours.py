"""Which boxes are near enough to overlap much, found without comparing all pairs."""

import numpy as np

MOST_BANDS = 64
TURNED_IOU_SHARE = 1 / 3
"""The upright boxes around two oriented ones can overlap less than those do. Search at this share of their IoU."""


class Neighbours:
    """For each box, those of its class whose centres are near enough for their IoU to be `iou` or more; itself too.

    Centres are sorted by class, horizontal band and x, so a box's neighbours are one run in each of a few bands.

    Attributes:
        counts: (N,) how many neighbours each box has. Known before any pair is listed, so as to bound memory.
    """

    def __init__(self, boxes: np.ndarray, iou: float, labels: np.ndarray | int = 0) -> None:
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        centers -= centers.min(axis=0)
        extent = centers.max(axis=0)
        # The farthest neighbour is 1 / iou times as wide, and holds the box at one end.
        reach = (boxes[:, 2:] - boxes[:, :2]).clip(min=0) * (1 - iou) / max(2 * iou, 1e-9) + 1e-3
        low, high = (centers - reach).clip(min=0), np.minimum(centers + reach, extent)
        band_height, band_width = max(reach[:, 1].mean(), extent[1] / MOST_BANDS), extent[0] + 1

        def bands(points: np.ndarray) -> np.ndarray:
            return labels * (MOST_BANDS + 1) + (points[:, 1] / band_height).astype(np.int64)

        keys = bands(centers) * band_width + centers[:, 0]
        self._order = np.argsort(keys)
        keys = keys[self._order]
        self._run_counts = bands(high) - bands(low) + 1
        self._first_runs = self._run_counts.cumsum() - self._run_counts
        lefts = joined_ranges(bands(low), self._run_counts) * band_width
        self._starts = np.searchsorted(keys, lefts + low[:, 0].repeat(self._run_counts))
        self._lengths = np.searchsorted(keys, lefts + high[:, 0].repeat(self._run_counts), "right") - self._starts
        self.counts = np.add.reduceat(self._lengths, self._first_runs)

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of indices: each of `rows`, and each of its neighbours."""
        runs = joined_ranges(self._first_runs[rows], self._run_counts[rows])
        return rows.repeat(self.counts[rows]), self._order[joined_ranges(self._starts[runs], self._lengths[runs])]


def joined_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each pair, end to end."""
    return (starts - lengths.cumsum() + lengths).repeat(lengths) + np.arange(lengths.sum())
