"""Pictures of a model's errors, each with its likely cause."""

from collections.abc import Sequence

import numpy as np

from skyspot.formats.dataset import Dataset
from skyspot.geometry import Detections, box_iou
from skyspot.report.gallery import FALSE_ALARM, HIT, IGNORED, MISSED, Panel, image_colors, labels_shown, window_around
from skyspot.scoring.outcomes import Outcomes

LEGEND = {HIT: "found", FALSE_ALARM: "false alarm", MISSED: "missed", IGNORED: "ignored label"}
COLUMNS, MOST_SHOWN = 5, 15
CONTEXT, LEAST_CONTEXT_PX = 3, 48  # a close-up's side: in objects, and at the least
NEAR_IOU = 0.1


def legend(panels: Sequence[Panel]) -> dict[int, str]:
    shown = labels_shown(panels)
    return {label: name for label, name in LEGEND.items() if label in shown}


def by_outcome(outcomes: Outcomes, image: int) -> Detections:
    """One image's detections and unfound labels, labelled as in `LEGEND`."""
    matcher = outcomes.matcher
    found, truth = matcher.found_images == image, matcher.truth_images == image
    parts = {
        HIT: matcher.found[found & outcomes.hits],
        FALSE_ALARM: matcher.found[found & outcomes.false_alarms],
        MISSED: matcher.truth[truth & outcomes.missed],
        IGNORED: matcher.truth[truth & ~outcomes.scores.matches.counted],
    }
    return Detections.concatenate([part.replace(labels=np.full(len(part), label)) for label, part in parts.items()])


def by_class(outcomes: Outcomes, image: int) -> Detections:
    """One image's detections, from the best score up."""
    found = outcomes.matcher.found
    return found[(outcomes.matcher.found_images == image) & (found.scores >= outcomes.scores.best_score)]


def false_alarm_panels(outcomes: Outcomes, dataset: Dataset, bands: Sequence[int] | None) -> list[Panel]:
    """The most confident."""
    matcher, rows = outcomes.matcher, np.flatnonzero(outcomes.false_alarms)
    panels = []
    for row in rows[np.argsort(-matcher.found.scores[rows], kind="stable")[:MOST_SHOWN]]:
        cause = false_alarm_cause(outcomes, row, dataset.classes)
        lines = f"{dataset.classes[matcher.found.labels[row]]}, {matcher.found.scores[row]:.2f}", cause
        panels.append(_close_up(outcomes, dataset, matcher.found_images[row], matcher.found[[row]], lines, bands))
    return panels


def miss_panels(outcomes: Outcomes, dataset: Dataset, bands: Sequence[int] | None) -> list[Panel]:
    """A fixed random sample, in which the classes take turns."""
    matcher = outcomes.matcher
    rows = np.random.default_rng(0).permutation(np.flatnonzero(outcomes.missed))
    labels, turns = matcher.truth.labels[rows], np.empty(len(rows))
    for label in np.unique(labels):
        turns[labels == label] = np.arange(np.count_nonzero(labels == label))
    panels = []
    for row in sorted(rows[np.argsort(turns, kind="stable")[:MOST_SHOWN]], key=matcher.truth.labels.__getitem__):
        cause = miss_cause(outcomes, row, dataset.classes)
        lines = f"{dataset.classes[matcher.truth.labels[row]]}, {matcher.truth.sizes[row].max():.0f} px", cause
        panels.append(_close_up(outcomes, dataset, matcher.truth_images[row], matcher.truth[[row]], lines, bands))
    return panels


def false_alarm_cause(outcomes: Outcomes, row: int, classes: Sequence[str]) -> str:
    matcher, (alarms, missed) = outcomes.matcher, outcomes.mixups
    if row in alarms:
        return f"labelled {classes[matcher.truth.labels[missed[alarms == row][0]]]}"
    near = np.flatnonzero((matcher.truth_images == matcher.found_images[row]) & outcomes.scores.matches.counted)
    overlaps = box_iou(matcher.truth.boxes[near], matcher.found.boxes[row])
    if overlaps.max(initial=0) < NEAR_IOU:
        return "nothing labelled here"
    nearest = near[overlaps.argmax()]
    if (label := matcher.truth.labels[nearest]) != matcher.found.labels[row]:
        return f"overlaps {classes[label]}"
    return "box is off" if outcomes.missed[nearest] else "counted twice"


def miss_cause(outcomes: Outcomes, row: int, classes: Sequence[str]) -> str:
    matcher, matches, (alarms, missed) = outcomes.matcher, outcomes.scores.matches, outcomes.mixups
    if row in missed:
        return f"taken for {classes[matcher.found.labels[alarms[missed == row][0]]]}"
    near = outcomes.false_alarms & (matcher.found_images == matcher.truth_images[row])
    near &= matcher.found.labels == matcher.truth.labels[row]
    if box_iou(matcher.found.boxes[near], matcher.truth.boxes[row]).max(initial=0) >= NEAR_IOU:
        return "box is off"
    faint = matcher.found.scores[matches.hits[0] & (matches.partners[0] == row)]
    return f"scored only {faint[0]:.2g}" if len(faint) else "not detected"


def _close_up(
    outcomes: Outcomes,
    dataset: Dataset,
    index: int,
    subject: Detections,
    lines: Sequence[str],
    bands: Sequence[int] | None,
) -> Panel:
    image = dataset.images[index]
    size_px = subject.sizes.max()
    side_px = max(min(CONTEXT * size_px, image.width, image.height), size_px, LEAST_CONTEXT_PX)
    window = window_around(subject.centers[0], side_px, image.width, image.height)
    objects = by_outcome(outcomes, index)
    involved = objects[box_iou(objects.boxes, subject.boxes[0]) >= NEAR_IOU]  # others would hide which one is meant
    place = image.name.rpartition("/")[2], "at {:.0f},{:.0f}".format(*subject.centers[0])
    return Panel(image_colors(image, window, COLUMNS, bands), window, involved, (*lines, *place))
