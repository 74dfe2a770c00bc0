"""The score threshold with the best F1, and what a user gets at it."""

from dataclasses import dataclass

import numpy as np

from skyspot.scoring.matching import Matcher, Matches

FALLBACK_SCORE = 0.25
"""The threshold when no detection is right, so that every threshold is as bad as another."""

FULL_WEIGHT_OBJECTS = 20
"""A class with fewer has less say in the threshold. One lucky hit would otherwise let in the others' false alarms."""

_STEPS = 1000


@dataclass(frozen=True)
class OperatingPoint:
    """Outcomes at the protocol's first overlap threshold, for detections that score `min_score` or more.

    Attributes:
        hits, false_alarms, precision, recall, f1: (classes,) arrays.
        miscounts: (images, classes) detections less objects. Discarded detections are not counted.
    """

    min_score: float
    hits: np.ndarray
    false_alarms: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray
    miscounts: np.ndarray


def totals_by_score(matcher: Matcher, matches: Matches) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(steps,) rising thresholds, and the (steps, classes) hits and false alarms that score as much or more."""
    found = matcher.found
    low, high = found.scores.min(initial=0), found.scores.max(initial=1)
    steps = low + (high - low) * np.arange(_STEPS + 1) / _STEPS
    reached = np.searchsorted(steps, found.scores, side="right") - 1

    def totals(rows: np.ndarray) -> np.ndarray:
        counts = _tally(reached[rows], found.labels[rows], (len(steps), matcher.class_count))
        return counts[::-1].cumsum(axis=0)[::-1]

    return steps, totals(matches.hits[0]), totals(matches.false_alarms[0])


def best_operating_point(matcher: Matcher, matches: Matches) -> OperatingPoint:
    """Choose the one threshold that gives the highest mean F1 over the classes, where small ones weigh less."""
    found, hit, false_alarm, objects = matcher.found, matches.hits[0], matches.false_alarms[0], matches.objects
    steps, hits, false_alarms = totals_by_score(matcher, matches)
    f1 = 2 * hits / np.maximum(hits + false_alarms + objects, 1)
    weights = objects.clip(max=FULL_WEIGHT_OBJECTS)
    step = (
        _middle_of_peak(f1 @ weights / FULL_WEIGHT_OBJECTS)
        if hit.any()
        else int(np.searchsorted(steps, FALLBACK_SCORE))
    )

    kept, shape = (hit | false_alarm) & (found.scores >= steps[step]), (matcher.image_count, matcher.class_count)
    found_counts = _tally(matcher.found_images[kept], found.labels[kept], shape)
    true_counts = _tally(matcher.truth_images[matches.counted], matcher.truth.labels[matches.counted], shape)
    return OperatingPoint(
        min_score=float(steps[step]),
        hits=hits[step],
        false_alarms=false_alarms[step],
        precision=hits[step] / np.maximum(hits[step] + false_alarms[step], 1),
        recall=hits[step] / np.maximum(objects, 1),
        f1=f1[step],
        miscounts=found_counts - true_counts,
    )


def _middle_of_peak(values: np.ndarray) -> int:
    """The middle of the longest run of the highest value. At its edge, a slight shift in scores changes the result."""
    at_peak = values >= values.max() - 1e-12
    starts, stops = np.flatnonzero(np.diff(at_peak, prepend=False, append=False)).reshape(-1, 2).T
    longest = (stops - starts).argmax()
    return int(starts[longest] + stops[longest] - 1) // 2


def _tally(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)
