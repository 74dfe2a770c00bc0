"""Average precision and average recall."""

import numpy as np

from skyspot.scoring.matching import Matcher, Matches


def average_precision(
    hits: np.ndarray, false_alarms: np.ndarray, objects: np.ndarray | int, recall_points: tuple[float, ...] | None
) -> np.ndarray:
    """The area under precision-recall curves, each point raised to the best precision at that recall or more.

    Args:
        hits: (..., K) running totals of hits, by falling score, taken at each hit.
        false_alarms: (..., K) running totals of false alarms at the same places.
        objects: How many there are to find, at least 1; broadcasts against `hits`.
        recall_points: Where to sample the curve, or None for its whole area.
    """
    precision = hits / np.maximum(hits + false_alarms, 1)
    best_from_here = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
    reached = hits / objects
    if recall_points is not None:
        reached = np.searchsorted(recall_points, reached, side="right") / len(recall_points)
    return (best_from_here * np.diff(reached, axis=-1, prepend=0)).sum(axis=-1)


def class_precisions(matcher: Matcher, matches: Matches) -> np.ndarray:
    """(classes, thresholds) AP; NaN for a class with no objects."""
    table = np.full((matcher.class_count, len(matches.hits)), np.nan)
    for label in np.flatnonzero(matches.objects):
        hits, false_alarms = (outcome[:, matcher.class_rows[label]] for outcome in (matches.hits, matches.false_alarms))
        # Precision peaks at hits, so the curves need only the places that are a hit at some threshold.
        places = np.flatnonzero(hits.any(axis=0))
        table[label] = average_precision(
            hits[:, places].cumsum(axis=1),
            false_alarms.cumsum(axis=1, dtype=np.int32)[:, places],
            matches.objects[label],
            matcher.protocol.recall_points,
        )
    return table


def precision_curves(matcher: Matcher, matches: Matches, recalls: np.ndarray) -> np.ndarray:
    """(classes, recalls) the best precision at each recall or more, at the first threshold; 0 past the last hit."""
    table = np.zeros((matcher.class_count, len(recalls)))
    for label in np.flatnonzero(matches.objects):
        rows = matcher.class_rows[label]
        false_alarms = matches.false_alarms[0, rows].cumsum()[matches.hits[0, rows]]
        hits = np.arange(1, len(false_alarms) + 1)
        best_from_here = np.maximum.accumulate(np.append(hits / (hits + false_alarms), 0)[::-1])[::-1]
        table[label] = best_from_here[np.searchsorted(hits / matches.objects[label], recalls)]
    return table


def class_recalls(matcher: Matcher, matches: Matches) -> np.ndarray:
    """(classes, thresholds) final recall; NaN for a class with no objects."""
    hits = np.array([np.count_nonzero(matches.hits[:, rows], axis=1) for rows in matcher.class_rows])
    return hits.reshape(-1, len(matches.hits)) / np.where(matches.objects, matches.objects, np.nan)[:, None]


def class_mean(table: np.ndarray, weights: np.ndarray | None = None) -> float | None:
    """The mean of a (classes, thresholds) table over the classes that have objects; None if none has."""
    values = table.mean(axis=1)
    scored = ~np.isnan(values)
    return (
        float(np.average(values[scored], weights=None if weights is None else weights[scored]))
        if scored.any()
        else None
    )
