"""Where crops fall: most around an object, rarer classes more often, and the rest anywhere on labelled ground."""

import numpy as np
import shapely

from skyspot.geometry import intersections
from skyspot.sampling.appearance import occlude, vary_colour
from skyspot.sampling.crop import Crop, mixup, mosaic
from skyspot.sampling.store import Store
from skyspot.sampling.warp import draw_distortion, warp
from skyspot.spec.recipe import Recipe

TRIES_FOR_GROUND = 20


class Sampler:
    """Draws batches. A batch depends on the seed and its step alone, so a resumed run sees the same crops."""

    def __init__(self, store: Store, recipe: Recipe, seed: int) -> None:
        assert recipe.crop_px and recipe.batch, "the recipe must be resolved"
        self.store, self.recipe, self.seed = store, recipe, seed
        self.crop_px, self.batch_size = recipe.crop_px, recipe.batch
        self._is_rgb = tuple(store.profile.band_names) == ("red", "green", "blue")
        counts = np.bincount(store.targets.labels)[store.targets.labels]
        self._target_odds = np.cumsum(counts**-recipe.class_balance)
        self._image_odds = np.cumsum(shapely.area([image.ground for image in store.images]) * store.scales.prod(axis=1))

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
        side = self.crop_px
        if rng.random() >= self.recipe.mosaic_share:
            return self._single(np.array([side, side]), rng)
        x, y = rng.integers(side // 4, side - side // 4 + 1, 2)
        return mosaic([self._single(np.array([w, h]), rng) for h in (y, side - y) for w in (x, side - x)])

    def _single(self, size: np.ndarray, rng: np.random.Generator) -> Crop:
        distortion = draw_distortion(self.recipe, rng)
        reach = np.abs(np.linalg.inv(distortion)) @ size / 2  # from the crop's centre to its edges, in the image
        # Kept within its `reach`, a crop at any angle would often miss its object, and never show the image's corners.
        turned = self.store.targets.corners is not None
        inner = size / 2 / np.sqrt(abs(np.linalg.det(distortion))) if turned else reach
        around_object = rng.random() < self.recipe.object_share
        index, center = self._near_object(inner, rng) if around_object else self._anywhere(rng)

        # Spend no pixels beyond the image's edge, unless the image is smaller than the crop.
        start, end = self.store.extents[index].reshape(2, 2)
        limits = np.sort([start + inner, end - inner], axis=0)
        center = center.clip(*limits) + rng.uniform(-2, 2, 2) * self.recipe.jitter * reach

        bounds = np.concatenate([center - reach - 1, center + reach + 1])
        objects = self.store.objects[index]
        nearby = objects[intersections(objects.boxes, bounds) > 0]
        crop = warp(
            self.store.read(index, bounds),
            nearby,
            self.store.images[index].name,
            distortion,
            center,
            size,
            self.crop_px,
        )
        crop.pixels = vary_colour(crop.pixels, self.recipe, self._is_rgb, rng)
        return crop

    def _near_object(self, reach: np.ndarray, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        row = _draw(self._target_odds, rng)
        start, end = self.store.targets.boxes[row].reshape(2, 2)
        room = (reach - (end - start) / 2).clip(min=0)
        return int(self.store.target_images[row]), (start + end) / 2 + rng.uniform(-room, room)

    def _anywhere(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        index = _draw(self._image_odds, rng)
        points = rng.uniform(self.store.extents[index, :2], self.store.extents[index, 2:], (TRIES_FOR_GROUND, 2))
        if (area := self.store.images[index].area) is None:
            return index, points[0]
        return index, points[shapely.contains_xy(area, points / self.store.scales[index]).argmax()]


def _draw(cumulative_odds: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(cumulative_odds, rng.random() * cumulative_odds[-1]))
