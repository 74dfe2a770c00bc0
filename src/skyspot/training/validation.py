"""Scoring during a run, through the same scanner as `detect`."""

import time
from dataclasses import replace

import numpy as np
import shapely

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import ReadOptions
from skyspot.inference.datasets import find_in_dataset
from skyspot.inference.finder import Finder
from skyspot.inference.runtime import Runtime
from skyspot.progress import Progress, silent
from skyspot.scoring.scenes import labelled_pixels, score_dataset
from skyspot.scoring.scores import Scores
from skyspot.spec.metadata import ModelInfo

TIMED_ONE_IN = 6


class Validator:
    """Scores runtimes on one fixed set of scenes, and remembers how long that takes."""

    def __init__(self, dataset: Dataset, options: ReadOptions, expected_s: float = 0.0) -> None:
        self.dataset, self.options, self.expected_s = dataset, options, expected_s

    def __call__(self, runtime: Runtime, info: ModelInfo, progress: Progress = silent) -> Scores:
        started = time.monotonic()
        finder = Finder(runtime, info)
        found = find_in_dataset(
            finder, self.dataset, bands=self.options.bands, gsd_m=self.options.gsd_m, progress=progress
        )
        scores = score_dataset(self.dataset, found)
        self.expected_s = time.monotonic() - started
        return scores

    def time_on_part(self, runtime: Runtime, info: ModelInfo) -> None:
        """Learn how long a validation takes from a few of the scenes."""
        part = Validator(self.dataset.with_images(self.dataset.images[::TIMED_ONE_IN]), self.options)
        part(runtime, info)
        self.expected_s = part.expected_s * ground_pixels(self.dataset) / ground_pixels(part.dataset)


def ground_pixels(dataset: Dataset) -> float:
    return sum(map(labelled_pixels, dataset.images))


def sample_ground(dataset: Dataset, share: float) -> Dataset:
    """A fixed sample of about `share` of the labelled ground: whole scenes, or part of one that is too large."""
    if share >= 1:
        return dataset
    images = [dataset.images[index] for index in np.random.default_rng(0).permutation(len(dataset.images))]
    images.insert(0, images.pop(next((index for index, image in enumerate(images) if image.target_count), 0)))
    covered = np.cumsum([labelled_pixels(image) for image in images])
    wanted = share * covered[-1]
    if covered[0] > wanted:
        return dataset.with_images([_around_an_object(images[0], max(wanted**0.5, 1024))])
    return dataset.with_images(images[: np.searchsorted(covered, wanted, side="right")])


def _around_an_object(image: LabelledImage, side_px: float) -> LabelledImage:
    centers = image.objects.centers[image.objects.flags == 0]
    center = centers[len(centers) // 2] if len(centers) else np.array(image.ground.point_on_surface().coords[0])
    area = image.ground & shapely.box(*(center - side_px / 2), *(center + side_px / 2))
    return replace(image, area=area, objects=image.objects[shapely.intersects_xy(area, *image.objects.centers.T)])
