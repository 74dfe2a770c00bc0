"""The parts of the data that a run trains, validates and reports on."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset
from skyspot.formats.reading import read_dataset
from skyspot.formats.splits import Splits, split_dataset
from skyspot.formats.tiling import tile_dataset
from skyspot.formats.trained_on import TrainedOn, record_training, unseen
from skyspot.imagery import Window
from skyspot.sampling.store import open_image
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
    if job.val is None:
        splits = split_dataset(dataset, recipe.split, resplit=recipe.resplit)
    else:
        val = read_dataset(job.val, options).with_classes(dataset.classes)
        splits = Splits(
            _part(dataset, "train"), _part(val, "val"), dataset.declared("test"), f"{job.val} for validation"
        )

    trained_on = record_training(splits.train)
    seen = [*earlier, trained_on] if job.val else earlier
    parts = [splits.train, unseen(splits.val, seen), unseen(splits.test, seen)]
    for name, part in zip(("training", "validation"), parts, strict=False):
        if not part.target_count:
            raise SkyspotError(
                f"{job.data}: no objects are left for {name} ({splits.description}; ground that the model trains on "
                "is never scored). Label more, or give other images with --val."
            )
    if recipe.tile_px:
        parts = [tile_dataset(part, recipe.tile_px, recipe.tile_overlap_px) for part in parts]
    train, val, test = parts
    logger.info("Using %s.", splits.description)
    if recipe.report_on == "test" and not test.target_count:
        logger.warning("The recipe reports on the test part, but the data has none. Validation stands in.")
    return Splits(train, val, test, splits.description), trained_on


def check_images(splits: Splits, job: Job) -> None:
    """Decode the end of each image, so that a truncated one is found now and not hours in.

    A run with a time limit spares this a small share of it, and begins with the images that it would read last.
    """
    deadline = time.monotonic() + (CHECKING_SHARE * 60 * job.minutes if job.minutes else math.inf)
    images = {image.path: image for part in (splits.test, splits.val, splits.train) for image in part.images}
    for image in images.values():
        with open_image(image, job.options) as scene:
            scene.read(Window(scene.width - 1, scene.height - 1, 1, 1))
        if time.monotonic() > deadline:
            return


def _part(dataset: Dataset, split: str) -> Dataset:
    declared = dataset.declared(split)
    return declared if declared.images else dataset
