"""Where crops fall: most around an object, rarer classes more often, and the rest on background."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import shapely

from skyspot.sampling.appearance import occlude, vary_colour, vary_sensor
from skyspot.sampling.crop import Crop, mixup, mosaic
from skyspot.sampling.store import Store
from skyspot.sampling.warp import draw_distortion, warp
from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import FalseAlarm

TRIES_FOR_GROUND = 20


class _Spot(NamedTuple):
    """What a crop must show: a box in one image's working pixels."""

    image: int
    box: np.ndarray


class Sampler:
    """Draws batches. A batch depends on the arguments and its step alone, so a resumed run sees the same crops."""

    def __init__(self, store: Store, recipe: Recipe, seed: int, false_alarms: Sequence[FalseAlarm] = ()) -> None:
        assert recipe.crop_px and recipe.batch, "the recipe must be resolved"
        self.store, self.recipe, self.seed = store, recipe, seed
        self.crop_px, self.batch_size = recipe.crop_px, recipe.batch
        self._is_rgb = tuple(store.profile.band_names) == ("red", "green", "blue")
        counts = np.bincount(store.targets.labels)[store.targets.labels]
        self._target_odds = np.cumsum(counts**-recipe.class_balance)
        self._image_odds = np.cumsum(shapely.area([image.ground for image in store.images]) * store.scales.prod(axis=1))
        self._false_alarms = false_alarms
        self._alarm_odds = np.cumsum([alarm.weight for alarm in false_alarms])
        # A handful of alarms may be objects that lack a label, and must not outweigh those that have one.
        self._alarm_share = min(recipe.false_alarm_share, len(false_alarms) / len(store.targets))

    @property
    def steps_per_epoch(self) -> float:
        """An epoch is as many crops as cover the labelled ground once."""
        return float(self._image_odds[-1]) / self.crop_px**2 / self.batch_size

    def batch(self, step: int) -> list[Crop]:
        rng = np.random.default_rng([self.seed, step])
        return [self._augmented(rng) for _ in range(self.batch_size)]

    def _augmented(self, rng: np.random.Generator) -> Crop:
        crop = self._single_or_mosaic(rng)
        if rng.random() < self.recipe.mixup_share:
            crop = mixup(crop, self._single_or_mosaic(rng), rng.beta(8, 8))
        if rng.random() < self.recipe.occlusion_share:
            occlude(crop, rng)
        return crop

    def _single_or_mosaic(self, rng: np.random.Generator) -> Crop:
        if rng.random() >= self.recipe.mosaic_share:
            return self._cut(self._draw_spot(rng), np.array([self.crop_px, self.crop_px]), rng)
        across = self.recipe.mosaic_across or 2
        widths, heights = (_split(self.crop_px, across, rng) for _ in range(2))
        sizes = np.array([(width, height) for height, width in product(heights, widths)])
        # The largest objects get the largest pieces, so that few are cut.
        spots = sorted((self._draw_spot(rng) for _ in sizes), key=lambda spot: max(spot.box[2:] - spot.box[:2]))
        ranks = sizes.min(axis=1).argsort().argsort()
        return mosaic([self._cut(spots[rank], size, rng) for rank, size in zip(ranks, sizes, strict=True)], across)

    def _draw_spot(self, rng: np.random.Generator) -> _Spot:
        if rng.random() < self._alarm_share:
            alarm = self._false_alarms[_draw(self._alarm_odds, rng)]
            return _Spot(alarm.image, np.array(alarm.box))
        if rng.random() < self.recipe.object_share:
            row = _draw(self._target_odds, rng)
            return _Spot(int(self.store.target_images[row]), self.store.targets.boxes[row])
        index = _draw(self._image_odds, rng)
        points = rng.uniform(self.store.extents[index, :2], self.store.extents[index, 2:], (TRIES_FOR_GROUND, 2))
        area = self.store.images[index].area
        first = 0 if area is None else shapely.contains_xy(area, points / self.store.scales[index]).argmax()
        return _Spot(index, np.tile(points[first], 2))

    def _cut(self, spot: _Spot, size: np.ndarray, rng: np.random.Generator) -> Crop:
        oriented = self.store.targets.corners is not None
        distortion = draw_distortion(self.recipe, rng, oriented)
        reach = np.abs(np.linalg.inv(distortion)) @ size / 2  # from the crop's centre to its edges, in the image
        # Kept within its `reach`, a crop at any angle would often miss its object, and never show the image's corners.
        inner = size / 2 / np.sqrt(abs(np.linalg.det(distortion))) if oriented else reach
        start, end = spot.box.reshape(2, 2)
        room = (size / 2 - np.abs(distortion) @ (end - start) / 2).clip(min=0)  # in the crop
        center = (start + end) / 2 + np.linalg.solve(distortion, rng.uniform(-room, room))

        # Spend no pixels beyond the image's edge, unless the image is smaller than the crop.
        start, end = self.store.extents[spot.image].reshape(2, 2)
        limits = np.sort([start + inner, end - inner], axis=0)
        center = center.clip(*limits) + rng.uniform(-2, 2, 2) * self.recipe.jitter * reach

        bounds = np.concatenate([center - reach - 1, center + reach + 1])
        tile, nearby = self.store.read(spot.image, bounds), self.store.objects_in(spot.image, bounds)
        crop = warp(tile, nearby, self.store.images[spot.image].name, distortion, center, size, self.crop_px)
        crop.pixels = vary_colour(crop.pixels, self.recipe, self._is_rgb, rng)
        crop.pixels = vary_sensor(crop.pixels, self.recipe, self._is_rgb, rng)
        return crop


def _split(length: int, parts: int, rng: np.random.Generator) -> np.ndarray:
    """Whole lengths that add up to `length`. None is under a third of an equal share; of two, under half of one."""
    shifts = rng.uniform(-1, 1, parts - 1) * (1 / 2 if parts == 2 else 1 / 3)
    return np.diff(np.rint((np.arange(1, parts) + shifts) * length / parts).astype(int), prepend=0, append=length)


def _draw(cumulative_odds: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_odds, rng.random() * cumulative_odds[-1]))
