"""The parts of the data that a run trains, validates and reports on."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import ReadOptions
from skyspot.formats.reading import read_dataset
from skyspot.formats.splits import Splits, split_dataset
from skyspot.formats.tiling import tile_dataset
from skyspot.formats.trained_on import TrainedOn, record_training, unseen
from skyspot.imagery import Window
from skyspot.sampling.store import Store, open_image
from skyspot.spec.recipe import Recipe
from skyspot.training.job import Job

logger = logging.getLogger(__name__)

CHECKING_SHARE = 0.02


def read_splits(job: Job, recipe: Recipe, earlier: Sequence[TrainedOn]) -> tuple[Splits, TrainedOn]:
    """The three parts, and the record of the first. The split does not follow the run's seed, so that runs compare.

    Args:
        earlier: What the weights that the run starts from have trained on. None of it is scored.
    """
    options = replace(job.options, classes=job.options.classes or recipe.classes or ())
    dataset = read_dataset(job.data, options)
    if not dataset.target_count:
        raise SkyspotError(f"{job.data} has no labelled objects, so there is nothing to learn. Check its labels.")
    if options.oriented and dataset.points:
        raise SkyspotError(f"{job.data}: the labels are points, which have no angle to learn. Leave out --oriented.")
    if dataset.rotated and not options.oriented:
        logger.warning("The labels are rotated, and are learnt as upright boxes. --oriented learns their angles too.")
    splits = _split(dataset, recipe, earlier) if job.val is None else _with_val(dataset, job.val, options)
    trained_on = record_training(splits.train)
    parts = [splits.train, *(unseen(part, [*earlier, trained_on]) for part in (splits.val, splits.test))]
    for name, part in zip(("training", "validation"), parts, strict=False):
        if not part.target_count:
            raise SkyspotError(
                f"{job.data}: no objects are left for {name} ({splits.description}; ground that the model trains on "
                "is never scored). Label more, or give other images with --val."
            )
    logger.info("Using %s.", splits.description)
    for name, whole, left in zip(("validation", "test"), (splits.val, splits.test), parts[1:], strict=True):
        if repeated := whole.target_count - left.target_count:
            logger.warning(f"{repeated:,} {name} objects lie in imagery that the model trains on, and are not scored.")
    if recipe.tile_px:
        parts = [tile_dataset(part, recipe.tile_px, recipe.tile_overlap_px) for part in parts]
    train, val, test = parts
    if recipe.report_on == "test" and not test.target_count:
        logger.warning("The recipe reports on the test part, but the data has none. Validation stands in.")
    return Splits(train, val, test, splits.description), trained_on


def check_images(splits: Splits, store: Store, job: Job) -> None:
    """Decode each image, into the cache or else only its end, so that a truncated one is found now and not hours in.

    A run with a time limit spares this a small share of it, and begins with the images that it would read last.
    """

    def in_turn() -> Iterator[tuple[LabelledImage, bool]]:
        yield from ((image, False) for image in (*splits.test.images, *splits.val.images))
        yield from zip(store.images, store.fill(), strict=True)

    deadline = time.monotonic() + (CHECKING_SHARE * 60 * job.minutes if job.minutes else math.inf)
    checked = set()
    for image, cached in in_turn():
        if not cached and image.path not in checked:
            checked.add(image.path)
            with open_image(image, job.options) as scene:
                scene.read(Window(scene.width - 1, scene.height - 1, 1, 1))
        if time.monotonic() > deadline:
            return


def _split(dataset: Dataset, recipe: Recipe, earlier: Sequence[TrainedOn]) -> Splits:
    """Where earlier weights have seen most of the validation part that was made, make it from the rest instead."""
    splits = split_dataset(dataset, recipe.split, resplit=recipe.resplit)
    declared = dataset.declared("val").images and not recipe.resplit
    if declared or 2 * unseen(splits.val, earlier).target_count >= splits.val.target_count:
        return splits
    fresh = unseen(dataset, earlier)
    if not fresh.target_count:
        return splits
    held = split_dataset(fresh, recipe.split, resplit=True)
    train = unseen(dataset, [record_training(held.val), record_training(held.test)])
    return Splits(
        train, held.val, held.test, f"{held.val.target_count:,} objects that are new to the model for validation"
    )


def _with_val(dataset: Dataset, val: str | Path, options: ReadOptions) -> Splits:
    """Each data set gives its declared part, or else what it lists in no part, or else all but its test."""

    def part(whole: Dataset, split: str) -> Dataset:
        untested = whole.with_images(image for image in whole.images if image.split != "test")
        return next((some for some in (whole.declared(split), whole.declared(None), untested) if some.images), whole)

    other = read_dataset(val, options).with_classes(dataset.classes)
    return Splits(part(dataset, "train"), part(other, "val"), dataset.declared("test"), f"{val} for validation")
