"""Likely mistakes in a data set that reading it does not show. Nothing is changed on their account."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from skyspot.formats.dataset import Dataset, Fault, LabelledImage
from skyspot.formats.kinship import fingerprint
from skyspot.geometry import Detections
from skyspot.scoring.pairs import overlapping_pairs
from skyspot.scoring.protocols import choose_protocol

FEWEST_TO_SCORE = 10  # with fewer, one object moves a class's recall by over ten points
SAME_OBJECT_IOU = 0.9
THINNEST_PX = 2
PLACES_SHOWN = 5


def find_doubts(dataset: Dataset) -> list[Fault]:
    parts = [image.objects for image in dataset.images]
    labels, owners = Detections.concatenate(parts), np.repeat(np.arange(len(parts)), list(map(len, parts)))
    targets, owners = labels[labels.flags == 0], owners[labels.flags == 0]

    def places(rows: np.ndarray) -> list[str]:
        rows_found = zip(owners[rows], targets.centers[rows], strict=True)
        return [f"{dataset.images[owner].name} at {x:.0f},{y:.0f}" for owner, (x, y) in rows_found]

    val, train = (_class_counts(dataset.declared(split)) for split in ("val", "train"))
    scored, where = (val, "the val split") if val.any() else (_class_counts(dataset), "all")
    classes = np.array(dataset.classes, object)
    found = {
        "Labels that all but coincide with another": places(_near_repeats(targets, owners)),
        f"Labels under {THINNEST_PX} px wide or high": places(targets.sizes.min(axis=1) < THINNEST_PX),
        f"Classes too rare to score, with under {FEWEST_TO_SCORE} objects in {where}": classes[
            scored < FEWEST_TO_SCORE
        ],
        "Classes with no objects in the train split": classes[(train == 0) & train.any()],
        "Images that are in two splits, under two names": list(_copies_across_splits(dataset.images)),
    }
    return [Fault(reason, len(each), tuple(each[:PLACES_SHOWN])) for reason, each in found.items() if len(each)]


def _class_counts(dataset: Dataset) -> np.ndarray:
    labels = [image.objects.labels[image.objects.flags == 0] for image in dataset.images]
    return np.bincount(np.concatenate([np.zeros(0, int), *labels]), minlength=len(dataset.classes))


def _near_repeats(targets: Detections, owners: np.ndarray) -> np.ndarray:
    """Rows that overlap an earlier one of any class. Exact repeats are among the faults that reading finds."""
    classless = targets.replace(labels=None)
    pairs = overlapping_pairs(
        classless, owners, classless, owners, choose_protocol(oriented=targets.corners is not None)
    )
    pairs = pairs.select((pairs.found > pairs.truth) & (pairs.overlap >= SAME_OBJECT_IOU))
    exact = (targets.boxes[pairs.found] == targets.boxes[pairs.truth]).all(axis=1)
    return np.unique(pairs.found[~exact | (targets.labels[pairs.found] != targets.labels[pairs.truth])])


def _copies_across_splits(images: Sequence[LabelledImage]) -> Iterator[str]:
    by_size = defaultdict(list)
    by_content: dict[str, dict[str, LabelledImage]] = defaultdict(dict)
    for image in images:
        if image.split:
            by_size[image.path.stat().st_size].append(image)
    for alike in by_size.values():  # so that few files are opened
        if len({image.split for image in alike}) > 1:
            for image in alike:
                by_content[fingerprint(image.path)][str(image.split)] = image
    for by_split in by_content.values():
        for a, b in combinations(by_split.values(), 2):
            yield f"{a.name} in {a.split} is {b.name} in {b.split}"
