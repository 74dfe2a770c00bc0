"""Training, validation and test parts that share no pixel and no object."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import SPLITS, Dataset, LabelledImage
from skyspot.formats.ground_split import cut_ground
from skyspot.formats.kinship import own_place, place_of, related_groups
from skyspot.formats.names import natural_order

log = logging.getLogger(__name__)

TRIES = 100
LEEWAY = 1.75  # a part may hold this many times more, or fewer, objects than its share before scenes are cut

Parts = list[list[LabelledImage]]


@dataclass(frozen=True)
class Splits:
    train: Dataset
    val: Dataset
    test: Dataset
    description: str


def split_dataset(dataset: Dataset, fractions: tuple[float, float, float], *, resplit: bool = False) -> Splits:
    """Use the declared splits, unless `resplit`, and make whichever of those in a recipe's `fractions` are lacking."""
    shares = np.array(fractions, float)
    declared = [list(dataset.declared(split).images) for split in SPLITS]
    unlisted = list(dataset.declared(None).images)
    if resplit or not (declared[0] or unlisted):
        declared = [list(dataset.images), [], []]
    elif not declared[0]:
        declared[0] = unlisted
    elif unlisted:
        log.warning(f"{len(unlisted):,} images are in no split, such as {unlisted[0].name}. They are not used.")

    lacking = [part for part in (1, 2) if shares[part] and not declared[part]]
    kept = [SPLITS[part] for part in (1, 2) if declared[part]]
    how = "the declared splits"
    if lacking:
        shares[[part for part in (1, 2) if declared[part]]] = 0
        made, how = _divide(declared[0], len(dataset.classes), shares / shares.sum())
        declared = [made[part] if part in (0, *lacking) else declared[part] for part in range(3)]
        how += f", beside the declared {kept[0]} split" if kept else ""
    parts = [
        dataset.with_images(replace(image, split=split) for image in sorted(images, key=lambda image: image.name))
        for split, images in zip(SPLITS, declared, strict=True)
    ]
    sizes = [
        f"{split} has {part.target_count:,} objects in {len(part.images):,} image{'s' * (len(part.images) > 1)}"
        for split, part in zip(SPLITS, parts, strict=True)
        if part.images
    ]
    return Splits(parts[0], parts[1], parts[2], f"{how}: {', '.join(sizes)}")


def _divide(images: Sequence[LabelledImage], classes: int, shares: np.ndarray) -> tuple[Parts, str]:
    """Deal out whole groups of related images. If that leaves a part far from its share, cut the large ones."""
    images = sorted(images, key=lambda image: image.name)
    found = [place_of(image) for image in images]
    groups = related_groups(images, found)
    places = [place or own_place(image) for image, place in zip(images, found, strict=True)]
    counts = np.array([_tally([images[index] for index in group], classes) for group in groups])
    objects = counts[:, :-1].sum(axis=1)

    def dealt(chosen: np.ndarray) -> Parts:
        sides = _deal(counts[chosen], shares)
        return [[images[index] for group in chosen[sides == side] for index in groups[group]] for side in range(3)]

    parts = dealt(np.arange(len(groups)))
    how = "a split by scene" if len(groups) == len(images) else "a split by parent scene, sequence or shared ground"
    held = np.array([sum(image.target_count for image in part) for part in parts]) / max(objects.sum(), 1)
    if not np.all((held >= shares / LEEWAY) & (held <= shares * LEEWAY)):
        one_frame = np.array([len({places[index].frame for index in group}) == 1 for group in groups])
        large = one_frame & (objects > 1) & (objects > shares[shares > 0].min() * objects.sum())
        if large.any():
            parts, how = dealt((~large).nonzero()[0]), "a split by ground area"
        for group in (groups[index] for index in large.nonzero()[0]):
            ways = cut_ground([images[index] for index in group], [places[index] for index in group], shares)
            best = min(ways, key=lambda way: _unevenness(np.array([_tally(part, classes) for part in way]), shares))
            parts = [whole + cut for whole, cut in zip(parts, best, strict=True)]
    if _has_empty_part(parts, shares) and len(images) > 1 and not any(found):
        log.warning(
            "The images' names suggest that they come from too few scenes or sequences to hold one back, so they are "
            "split in order of name. If neighbours overlap, scores will be too high: give separate images as --val."
        )
        in_order = sorted(images, key=lambda image: natural_order(image.name))
        copies = [[in_order[index] for index in group] for group in related_groups(in_order, found, by_family=False)]
        sides = _sides_in_order(np.array([_tally(group, classes) for group in copies]), shares)
        parts = [[image for index in (sides == side).nonzero()[0] for image in copies[index]] for side in range(3)]
        how = "a split in order of name"
    if _has_empty_part(parts, shares):
        raise SkyspotError(
            f"The labelled objects ({objects.sum():,}) are too few, or too close together, to hold some back for "
            "validation. Label more, or give other labelled images as --val."
        )
    return parts, how


def _has_empty_part(parts: Parts, shares: np.ndarray) -> bool:
    return any(
        share and not any(image.target_count for image in part) for part, share in zip(parts, shares, strict=True)
    )


def _tally(images: Sequence[LabelledImage], classes: int) -> np.ndarray:
    """The objects of each class, and then the number of images."""
    labels = [image.objects.labels[image.objects.flags == 0] for image in images]
    return np.append(np.bincount(np.concatenate([np.zeros(0, int), *labels]), minlength=classes), len(images))


def _deal(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each group's part: the most even of some random deals. They are the same every time, so that runs compare."""
    generator = np.random.default_rng(0)
    best, least = np.zeros(len(counts), int), np.inf
    for _ in range(TRIES if len(counts) else 0):
        order, sides = generator.permutation(len(counts)), np.empty(len(counts), int)
        sides[order] = _sides_in_order(counts[order], shares)
        if (cost := _unevenness(np.array([counts[sides == side].sum(axis=0) for side in range(3)]), shares)) < least:
            best, least = sides, cost
    return best


def _sides_in_order(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Fill one part after another, each with about its share of the objects."""
    weights = counts[:, :-1].sum(axis=1) + 1e-3 * counts[:, -1]  # so that empty images are shared out too
    return np.searchsorted(shares.cumsum()[:-1], (weights.cumsum() - weights / 2) / weights.sum())


def _unevenness(tallies: np.ndarray, shares: np.ndarray) -> float:
    """How far the parts' (3, classes + 1) tallies are from their shares: of all objects, of each class, of images."""
    by_class = tallies[:, :-1][:, tallies[:, :-1].any(axis=0)]
    if not by_class.size:
        return 0.0
    objects = by_class.sum(axis=1)
    overall = np.abs(objects / objects.sum() - shares).sum()
    classes = np.abs(by_class / by_class.sum(axis=0) - shares[:, None]).sum(axis=0).mean()
    images = np.abs(tallies[:, -1] / tallies[:, -1].sum() - shares).sum()
    never_learnt, left_empty = np.mean(by_class[0] == 0), np.sum((objects == 0) & (shares > 0))
    return float(2 * overall + classes + images / 2 + 4 * never_learnt + 10 * left_empty)
