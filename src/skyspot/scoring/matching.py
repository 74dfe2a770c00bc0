"""The one matcher. It pools every image and class, so its cost follows the number of overlapping pairs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.geometry import NO_CLASS, Detections
from skyspot.scoring.pairs import is_crowd, overlapping_pairs
from skyspot.scoring.protocols import Protocol

NO_MATCH = -1


@dataclass(frozen=True)
class Matches:
    """What became of a `Matcher`'s N detections and M labels at each of T thresholds.

    A detection that is neither a hit nor a false alarm is discarded.

    Attributes:
        partners: (T, N) the row of the label that each detection matched, or `NO_MATCH`.
        hits: (T, N) bool.
        false_alarms: (T, N) bool.
        counted: (M,) bool, the labels that are objects to be found.
        objects: (classes,) how many of those each class has.
    """

    partners: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray
    counted: np.ndarray
    objects: np.ndarray


class Matcher:
    """The labels and detections of many images, pooled and ready to match.

    Attributes:
        truth, truth_images: All labels, and the index of each one's image.
        found, found_images: All detections within the protocol's cap, by class and then by falling score.
        class_rows: Each class's slice of `found`.
        over_cap: How many detections the cap removed.
    """

    def __init__(
        self, truth: Sequence[Detections], found: Sequence[Detections], class_count: int, protocol: Protocol
    ) -> None:
        if len(truth) != len(found):
            raise SkyspotError(
                f"There are labels for {len(truth)} images and detections for {len(found)}. Give one of each per image."
            )
        self.protocol, self.class_count, self.image_count = protocol, class_count, len(truth)
        self.truth, self.truth_images = _pool(truth, "label", range(NO_CLASS, class_count))
        pooled, images = _pool(found, "detection", range(class_count))

        order = np.argsort(-pooled.scores, kind="stable")
        order = order[_stable_order(pooled.labels[order])]
        if protocol.cap_per_class:
            ranks = _ranks_by_class(images[order], pooled.labels[order])
        else:
            ranks = _places_in_runs(images)[order]
        within_cap = ranks < (protocol.max_detections or np.inf)
        order, self._ranks = order[within_cap], ranks[within_cap]
        self.found, self.found_images, self.over_cap = pooled[order], images[order], len(pooled) - len(order)
        bounds = np.searchsorted(self.found.labels, np.arange(class_count + 1))
        self.class_rows = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]

        self._crowd = is_crowd(self.truth)
        self._flagged = self._crowd | (self.truth.flags != 0)
        pairs = overlapping_pairs(self.truth, self.truth_images, self.found, self.found_images, protocol)
        tie_break = pairs.truth if protocol.best_only else -pairs.truth
        pairs = pairs.select(np.lexsort((tie_break, -pairs.overlap, pairs.found)))
        if protocol.best_only:
            keep = self._crowd[pairs.truth]
            single = np.flatnonzero(~keep)
            keep[single[_starts_of_runs(pairs.found[single])]] = True
            pairs = pairs.select(keep)
        self._pairs = pairs

    def match(self, area_range: tuple[float, float] = (-np.inf, np.inf), cap: int | None = None) -> Matches:
        """Match at every threshold, counting only objects in `area_range` (px², ends included), under a lower `cap`."""
        protocol, (least, greatest) = self.protocol, area_range
        in_range = (least <= self.truth.areas) & (self.truth.areas <= greatest)
        findable = in_range & ~self._flagged
        within_cap = self._ranks < (cap or np.inf)
        pairs = self._pairs.select(within_cap[self._pairs.found])
        # A detection turns to ignored labels only when no counted object is left for it.
        pairs = pairs.select(np.argsort(2 * pairs.found + ~findable[pairs.truth], kind="stable"))
        shareable = self._flagged if protocol.best_only else self._crowd

        partners = np.full((len(protocol.thresholds), len(self.found)), NO_MATCH, np.int32)
        hits = np.zeros(partners.shape, bool)
        for row, threshold in enumerate(protocol.thresholds):
            pairs = pairs.select(pairs.overlap > threshold if protocol.strict else pairs.overlap >= threshold)
            found, truth = _take_turns(pairs.found, pairs.truth, shareable)
            partners[row, found], hits[row, found] = truth, findable[truth]

        answerable = within_cap & (least <= self.found.areas) & (self.found.areas <= greatest)
        counted = findable | (in_range & self._crowd & (self.truth.labels != NO_CLASS) & protocol.counts_crowds)
        objects = np.bincount(self.truth.labels[counted], minlength=self.class_count)
        return Matches(partners, hits, (partners == NO_MATCH) & answerable, counted, objects)


def _take_turns(found: np.ndarray, truth: np.ndarray, shareable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that result when each detection in turn takes its favorite among the labels still free.

    Pairs come sorted by detection, favorite first. A detection's turn can be settled as soon as no earlier one still
    has a claim on its favorite, so each round settles nearly all that are left.
    """
    settled_found, settled_truth = [found[:0]], [truth[:0]]
    first_claim = np.empty(len(shareable), np.int64)
    taken = np.zeros(len(shareable), bool)
    while len(found):
        first_claim[truth] = found[-1]
        np.minimum.at(first_claim, truth, found)
        starts = _starts_of_runs(found)
        claimants, favorites = found[starts], truth[starts]
        wins = shareable[favorites] | (first_claim[favorites] == claimants)
        settled_found.append(claimants[wins])
        settled_truth.append(favorites[wins])
        taken[favorites[wins]] = ~shareable[favorites[wins]]
        waiting = ~wins[starts.cumsum() - 1] & ~taken[truth]
        found, truth = found[waiting], truth[waiting]
    return np.concatenate(settled_found), np.concatenate(settled_truth)


def _pool(tables: Sequence[Detections], kind: str, valid_labels: range) -> tuple[Detections, np.ndarray]:
    pooled = Detections.concatenate(tables)
    images = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    unknown = (pooled.labels < valid_labels.start) | (pooled.labels >= valid_labels.stop)
    if unknown.any():
        raise SkyspotError(
            f"Image {images[unknown][0]} has a {kind} of class {pooled.labels[unknown][0]}, but only "
            f"{valid_labels.stop} classes are named. Number classes from 0, in the order of their names."
        )
    broken = ~np.isfinite(pooled.boxes @ np.ones(4) + pooled.scores)
    if broken.any():
        raise SkyspotError(f"Image {images[broken][0]} has a {kind} whose box or score is not finite. Remove it.")
    return pooled, images


def _ranks_by_class(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many earlier rows have the same image and class, where rows are sorted by class."""
    order = _stable_order(images)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = _places_in_runs((images * (labels.max(initial=0) + 1) + labels)[order])
    return ranks


def _stable_order(indices: np.ndarray) -> np.ndarray:
    # numpy sorts integers of 16 bits or fewer in linear time.
    return np.argsort(indices.astype(np.min_scalar_type(indices.max(initial=0))), kind="stable")


def _starts_of_runs(indices: np.ndarray) -> np.ndarray:
    return np.diff(indices, prepend=-1) != 0


def _places_in_runs(indices: np.ndarray) -> np.ndarray:
    rows = np.arange(len(indices))
    return rows - np.maximum.accumulate(rows * _starts_of_runs(indices))
