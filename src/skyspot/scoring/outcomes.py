"""What became of each detection and each object, at the score with the best F1."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from skyspot.geometry.detections import by_image
from skyspot.scoring.matching import Matcher
from skyspot.scoring.scores import Scores


class Outcomes:
    """Masks over the pooled rows of `scores.matcher`, at the protocol's first overlap threshold.

    Attributes:
        hits, false_alarms: (N,) over `matcher.found`. A detection under the best score is neither.
        missed: (M,) over `matcher.truth`.
    """

    def __init__(self, scores: Scores) -> None:
        self.scores, self.matcher, matches = scores, scores.matcher, scores.matches
        kept = self.matcher.found.scores >= scores.best_score
        self.hits, self.false_alarms = matches.hits[0] & kept, matches.false_alarms[0] & kept
        self.missed = matches.counted.copy()
        self.missed[matches.partners[0, self.hits]] = False

    @cached_property
    def mixups(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows of false alarms, and of the missed objects that they would have found but for their class."""
        matcher, images = self.matcher, range(self.matcher.image_count)
        missed, alarms = np.flatnonzero(self.missed), np.flatnonzero(self.false_alarms)
        alarms = alarms[np.argsort(matcher.found_images[alarms], kind="stable")]
        truth = by_image(matcher.truth[missed].replace(labels=None), matcher.truth_images[missed], images)
        found = by_image(matcher.found[alarms].replace(labels=None), matcher.found_images[alarms], images)
        rules = replace(matcher.protocol, thresholds=matcher.protocol.thresholds[:1], max_detections=None)
        classless = Matcher(list(truth.values()), list(found.values()), 1, rules).match()
        alarms = alarms[np.argsort(-matcher.found.scores[alarms], kind="stable")]  # the order that a matcher keeps
        alarms, missed = alarms[classless.hits[0]], missed[classless.partners[0, classless.hits[0]]]
        differ = matcher.found.labels[alarms] != matcher.truth.labels[missed]
        return alarms[differ], missed[differ]

    def confusion(self) -> np.ndarray:
        """Counts by true class (rows) and detected class (columns), each with background last.

        The diagonal holds the hits, so it agrees with recall.
        """
        truth, found, background = self.matcher.truth.labels, self.matcher.found.labels, self.matcher.class_count
        alarms, missed = self.mixups
        taken_for = np.full(len(truth), background)
        taken_for[missed] = found[alarms]
        on_nothing = np.setdiff1d(np.flatnonzero(self.false_alarms), alarms)
        counts = np.zeros((background + 1, background + 1), int)
        np.add.at(counts, (found[self.hits], found[self.hits]), 1)
        np.add.at(counts, (truth[self.missed], taken_for[self.missed]), 1)
        np.add.at(counts[background], found[on_nothing], 1)
        return counts

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """The (E,) image and (E, 2) centre of each false alarm and miss."""
        matcher = self.matcher
        return (
            np.concatenate([matcher.found_images[self.false_alarms], matcher.truth_images[self.missed]]),
            np.concatenate([matcher.found.centers[self.false_alarms], matcher.truth.centers[self.missed]]),
        )
