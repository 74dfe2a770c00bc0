"""Where crops fall: most around an object, rarer classes more often, and the rest on background.

A batch has hundreds of small pieces, so all that is not work on pixels is done for all of them at once.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import shapely

from skyspot.sampling.appearance import occlude, vary_colour, vary_sensor
from skyspot.sampling.crop import Crop, mixup
from skyspot.sampling.store import Store
from skyspot.sampling.warp import Cuts, draw_distortions
from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import FalseAlarm

TRIES_FOR_GROUND = 20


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
        blended = np.flatnonzero(rng.random(self.batch_size) < self.recipe.mixup_share)
        crops = self._draw_crops(self.batch_size + len(blended), rng)
        for index in blended:
            crops[index] = mixup(crops[index], crops.pop(), rng.beta(8, 8))
        for index in np.flatnonzero(rng.random(self.batch_size) < self.recipe.occlusion_share):
            occlude(crops[index], rng)
        return crops

    def _draw_crops(self, count: int, rng: np.random.Generator) -> list[Crop]:
        """Each is one piece of an image, or a mosaic of several."""
        store, side = self.store, self.crop_px
        owners, origins, sizes = self._lay_out(count, rng)
        images, spots = self._draw_spots(len(owners), rng)
        # Within a crop, the largest objects get the largest pieces, so that few are cut.
        ranks = np.lexsort((sizes.min(axis=1), owners)).argsort()
        order = np.lexsort(((spots[:, 2:] - spots[:, :2]).max(axis=1), owners))[ranks]
        images = images[order].tolist()
        cuts, bounds = self._aim(images, spots[order], sizes, rng)

        pieces, masks = zip(*cuts.pixels(map(store.read, images, bounds)), strict=True)
        pixels = np.empty((count, side, side, pieces[0].shape[2]), pieces[0].dtype)
        background = np.ones((count, side, side), bool)
        places = np.column_stack([owners, origins, origins + sizes]).tolist()
        coloured = vary_colour(pieces, self.recipe, self._is_rgb, rng)
        for piece, valid, (owner, x1, y1, x2, y2) in zip(coloured, masks, places, strict=True):
            pixels[owner, y1:y2, x1:x2] = vary_sensor(piece, self.recipe, self._is_rgb, rng)
            if valid is not None:
                background[owner, y1:y2, x1:x2] = valid

        rows = list(map(store.rows_in, images, bounds))
        holders = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        objects, holders = cuts.objects(store.labels[np.concatenate(rows)], holders, side)
        offsets = origins[holders]
        corners = None if objects.corners is None else objects.corners + offsets[:, None]
        objects = objects.replace(boxes=objects.boxes + np.tile(offsets, 2), corners=corners)
        crops = []
        for owner, (first, last) in enumerate(pairwise(owners.searchsorted(range(count + 1)))):
            own = objects[slice(*holders.searchsorted([first, last]))]
            names = tuple(store.images[image].name for image in images[first:last])
            crops.append(Crop(pixels[owner], own, background[owner], names))
            crops[-1].ignore(own.scores == 0)
        return crops

    def _lay_out(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pieces of that many crops: (N,) the crop of each, in order, and (N, 2) its origin there and its size."""
        across = self.recipe.mosaic_across or 2
        # No piece is under a third of an equal share; of two, under half of one.
        shifts = rng.uniform(-1, 1, (count, 2, across + 1)) * (1 / 2 if across == 2 else 1 / 3)
        shifts[..., [0, -1]] = 0
        edges = np.rint((np.arange(across + 1) + shifts) * self.crop_px / across).astype(int)
        edges[rng.random(count) >= self.recipe.mosaic_share, :, 1:] = self.crop_px  # the first piece takes it all
        lengths = np.diff(edges)
        owners, columns, rows = np.nonzero(lengths[:, 0, :, None] * lengths[:, 1, None])
        along_x_and_y = owners[:, None], [0, 1], np.column_stack([columns, rows])
        return owners, edges[along_x_and_y], lengths[along_x_and_y]

    def _draw_spots(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """What pieces must show: (count,) images, and (count, 4) a box in each one's working pixels."""
        store, rows = self.store, _draw(self._target_odds, count, rng)
        images, boxes = store.target_images[rows], store.targets.boxes[rows]

        ground = np.flatnonzero(rng.random(count) >= self.recipe.object_share)
        images[ground] = _draw(self._image_odds, len(ground), rng)
        extents = store.extents[images[ground], None]
        tries = rng.uniform(extents[..., :2], extents[..., 2:], (len(ground), TRIES_FOR_GROUND, 2))
        for spot, image, points in zip(ground, images[ground], tries, strict=True):
            area = store.images[image].area
            first = 0 if area is None else shapely.contains_xy(area, points / store.scales[image]).argmax()
            boxes[spot, :2] = boxes[spot, 2:] = points[first]

        for spot in np.flatnonzero(rng.random(count) < self._alarm_share):
            alarm = self._false_alarms[_draw(self._alarm_odds, 1, rng)[0]]
            images[spot], boxes[spot] = alarm.image, alarm.box
        return images, boxes

    def _aim(
        self, images: list[int], spots: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
    ) -> tuple[Cuts, list[list[float]]]:
        """Pieces of those sizes that show the spots, and the bounds of what each needs of its image."""
        oriented = self.store.targets.corners is not None
        distortions = draw_distortions(len(sizes), self.recipe, rng, oriented)
        inverses = np.linalg.inv(distortions)
        reach = np.matvec(np.abs(inverses), sizes / 2)  # from a piece's centre to its edges, in the image
        # Kept within its `reach`, a piece at any angle would often miss its object, and never show the image's corners.
        inner = sizes / 2 / np.sqrt(np.abs(np.linalg.det(distortions)))[:, None] if oriented else reach
        starts, ends = spots[:, :2], spots[:, 2:]
        room = (sizes / 2 - np.matvec(np.abs(distortions), (ends - starts) / 2)).clip(min=0)  # in the piece
        centers = (starts + ends) / 2 + np.matvec(inverses, rng.uniform(-room, room))

        # Spend no pixels beyond an image's edge, unless the image is smaller than the piece.
        extents = self.store.extents[images]
        limits = np.sort([extents[:, :2] + inner, extents[:, 2:] - inner], axis=0)
        centers = centers.clip(*limits) + rng.uniform(-2, 2, centers.shape) * self.recipe.jitter * reach
        return Cuts(distortions, centers, sizes), np.hstack([centers - reach - 1, centers + reach + 1]).tolist()


def _draw(cumulative_odds: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return cumulative_odds.searchsorted(rng.random(count) * cumulative_odds[-1])
