"""How far a score could move on other imagery of the same kind: percentile bootstrap intervals."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from skyspot.errors import SkyspotError
from skyspot.scoring.matching import Matcher
from skyspot.scoring.precision import average_precision
from skyspot.scoring.scores import Scores

_FEWEST_IMAGES = 10  # fewer show too little of their own variation, and are cut into blocks
_FEWEST_BLOCKS = 30
_RESAMPLES_AT_ONCE = 50


@dataclass(frozen=True)
class Intervals:
    """95% intervals, each (low, high), from `resamples` draws with replacement of `unit`: "images" or "blocks"."""

    map50: tuple[float, float]
    map: tuple[float, float] | None
    unit: str
    resamples: int


def bootstrap(scores: Scores, *, resamples: int | None = None, seed: int = 0) -> Intervals | None:
    """Intervals on mAP50 and mAP, or None if the objects are all in one place.

    By default there are 1,000 resamples, falling to 200 as a data set grows, since its interval narrows too.
    """
    return _intervals(scores, None, resamples, seed)


def paired_bootstrap(a: Scores, b: Scores, *, resamples: int | None = None, seed: int = 0) -> Intervals | None:
    """Intervals on `a` − `b`. Both see the same draws, so what is hard for both cancels out."""
    same_labels = a.images == b.images and np.array_equal(a.matcher.truth.boxes, b.matcher.truth.boxes)
    if not same_labels or a.protocol != b.protocol:
        raise SkyspotError("A paired interval needs two scores on the same images under the same protocol.")
    return _intervals(a, b, resamples, seed)


def _intervals(scores: Scores, baseline: Scores | None, resamples: int | None, seed: int) -> Intervals | None:
    matcher = scores.matcher
    blocks = _Blocks(matcher)
    if len(np.unique(blocks.of_truth[scores.matches.counted])) < 2:
        return None
    resamples = resamples or min(max(2_000_000 // scores.objects, 200), 1000)
    draws = np.random.default_rng(seed).integers(blocks.count, size=(resamples, blocks.count), dtype=np.int32)
    weights = np.array([np.bincount(draw, minlength=blocks.count) for draw in draws], np.int32)
    weights = weights[weights[:, np.unique(blocks.of_truth[scores.matches.counted])].any(axis=1)]

    means = _resampled_means(scores, blocks, weights)
    if baseline is not None:
        means -= _resampled_means(baseline, blocks, weights)
    map50, mean = (tuple(np.quantile(x, (0.025, 0.975)).tolist()) for x in (means[:, 0], means.mean(axis=1)))
    return Intervals(map50, None if scores.map is None else mean, "images" if blocks.side == 1 else "blocks", resamples)


class _Blocks:
    """The pieces that are drawn: whole images, or a grid of `side` × `side` over each image's labels."""

    def __init__(self, matcher: Matcher) -> None:
        images = max(matcher.image_count, 1)
        self.side = 1 if images >= _FEWEST_IMAGES else math.ceil(math.sqrt(_FEWEST_BLOCKS / images))
        self.count = images * self.side**2
        self._low, self._high = np.full((images, 2), np.finfo(np.float32).max, float), np.zeros((images, 2))
        np.minimum.at(self._low, matcher.truth_images, matcher.truth.boxes[:, :2])
        np.maximum.at(self._high, matcher.truth_images, matcher.truth.boxes[:, 2:])
        self.of_truth = self.locate(matcher.truth.centers, matcher.truth_images)

    def locate(self, points: np.ndarray, images: np.ndarray) -> np.ndarray:
        low, high = self._low[images], self._high[images]
        column, row = ((points - low) / np.maximum(high - low, 1) * self.side).clip(0, self.side - 1).astype(np.int64).T
        return (images * self.side + row) * self.side + column


def _resampled_means(scores: Scores, blocks: _Blocks, weights: np.ndarray) -> np.ndarray:
    """(resamples, thresholds) mAP where each block counts `weights` (resamples, blocks) times."""
    matcher, matches = scores.matcher, scores.matches
    found_blocks = blocks.locate(matcher.found.centers, matcher.found_images)
    parts = [slice(start, start + _RESAMPLES_AT_ONCE) for start in range(0, len(weights), _RESAMPLES_AT_ONCE)]
    by_block = [np.ascontiguousarray(weights[part].T) for part in parts]
    totals, class_counts = np.zeros((len(weights), len(matches.hits))), np.zeros((len(weights), 1))

    for label in np.flatnonzero(matches.objects):
        rows = matcher.class_rows[label]
        objects = weights[:, blocks.of_truth[matches.counted & (matcher.truth.labels == label)]].sum(axis=1)[:, None]
        class_counts += objects > 0
        for threshold, (hit, false_alarm) in enumerate(
            zip(matches.hits[:, rows], matches.false_alarms[:, rows], strict=True)
        ):
            # A hit is drawn with its object, which may lie across the line between two blocks.
            hit_blocks = blocks.of_truth[matches.partners[threshold, rows][hit]]
            # Row k holds the blocks of the false alarms that come just before hit k.
            bounds = np.concatenate([[0], false_alarm.cumsum()[hit]])
            alarm_blocks = found_blocks[rows][false_alarm][: bounds[-1]]
            alarms = csr_array((np.ones(bounds[-1], np.int32), alarm_blocks, bounds), (len(hit_blocks), blocks.count))
            for part, drawn in zip(parts, by_block, strict=True):
                totals[part, threshold] += average_precision(
                    drawn[hit_blocks].T.cumsum(axis=1),
                    (alarms @ drawn).T.cumsum(axis=1),
                    np.maximum(objects[part], 1),
                    matcher.protocol.recall_points,
                )
    return totals / class_counts
