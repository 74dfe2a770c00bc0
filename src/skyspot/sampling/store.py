"""The training images as the model sees them: in memory as far as a budget allows, and otherwise read by window."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import ReadOptions
from skyspot.geometry import Detections
from skyspot.imagery import InputProfile, Scene, Tile, View, Window, open_scene

MOST_OPEN_FILES = 16

Bounds = Sequence[float] | np.ndarray
"""x1, y1, x2, y2 in working pixels."""


def open_image(image: LabelledImage, options: ReadOptions) -> Scene:
    return open_scene(image.path, bands=options.bands, gsd_m=options.gsd_m)


class Store(ExitStack):
    """Reads windows in working pixels. Ground outside an image's labelled area comes back blank and invalid.

    Crops are drawn at random, so no image is likelier than another to be needed soon. The cache therefore keeps what
    came first and evicts nothing.

    Attributes:
        scales: (images, 2) working pixels per scene pixel, along x and y.
        extents: (images, 4) the whole working pixels around each labelled area: x1, y1, x2, y2.
        labels: Those of all the images, in working pixels.
        targets: The labels that are objects to learn; `target_images` has the index of each one's image.
    """

    def __init__(self, dataset: Dataset, profile: InputProfile, options: ReadOptions, cache_mb: float) -> None:
        super().__init__()
        self.images, self.profile, self._options = dataset.images, profile, options
        self._room_bytes = cache_mb * 2**20
        self._cached: dict[int, Tile] = {}
        self._open: OrderedDict[Path, tuple[Scene, View]] = OrderedDict()
        self.callback(self._close_files, keep=0)

        frames = np.array([(*view.scale, view.width, view.height) for view in map(self._view, range(len(self.images)))])
        self.scales, sizes = frames[:, :2], frames[:, 2:]
        bounds = np.array([image.ground.bounds for image in self.images]) * np.tile(self.scales, 2)
        starts, ends = np.floor(bounds[:, :2]).clip(0, sizes - 1), np.ceil(bounds[:, 2:]).clip(1, sizes)
        self.extents = np.hstack([starts, ends]).astype(int)

        labels = [image.objects.moved(scale) for image, scale in zip(self.images, self.scales, strict=True)]
        with_area = [objects[objects.sizes.prod(axis=1) > 0] for objects in labels]
        from_left = [objects[objects.boxes[:, 0].argsort(kind="stable")] for objects in with_area]
        self.labels = Detections.concatenate(from_left)
        self._first_rows = np.cumsum([0, *map(len, from_left)]).tolist()
        self._lefts = [objects.boxes[:, 0].copy() for objects in from_left]
        self._furthest_rights = [np.maximum.accumulate(objects.boxes[:, 2]) for objects in from_left]
        targets = [objects[objects.flags == 0] for objects in labels]
        self.targets = Detections.concatenate(targets)
        self.target_images = np.repeat(np.arange(len(targets)), [len(objects) for objects in targets])

    def rows_in(self, index: int, bounds: Bounds) -> np.ndarray:
        """The rows of an image's `labels` that reach into `bounds`."""
        x1, y1, x2, y2 = bounds
        first = self._first_rows[index] + self._furthest_rights[index].searchsorted(x1)
        last = self._first_rows[index] + self._lefts[index].searchsorted(x2)
        boxes = self.labels.boxes[first:last]
        return first + ((boxes[:, 2] > x1) & (boxes[:, 1] < y2) & (boxes[:, 3] > y1)).nonzero()[0]

    def read(self, index: int, bounds: Bounds) -> Tile:
        """The part of `bounds` that lies in an image's extent; at least one pixel of it."""
        left, top, right, bottom = self.extents[index].tolist()
        x1, y1 = min(max(math.floor(bounds[0]), left), right - 1), min(max(math.floor(bounds[1]), top), bottom - 1)
        x2, y2 = min(max(math.ceil(bounds[2]), x1 + 1), right), min(max(math.ceil(bounds[3]), y1 + 1), bottom)
        window = Window(x1, y1, x2 - x1, y2 - y1)
        whole = self._cached.get(index) or self._cache(index)
        if whole is None:
            return self._read_labelled(index, window)
        part = window.slices_in(whole.window)
        return Tile(whole.pixels[part], None if whole.valid is None else whole.valid[part], window)

    def fill(self) -> Iterator[bool]:
        """Cache each image in turn, and yield whether it fitted. After the last, nothing more is ever cached."""
        for index in range(len(self.images)):
            yield index in self._cached or self._cache(index) is not None

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process opens files for itself."""
        return vars(self) | {"_open": OrderedDict(), "_exit_callbacks": ()}

    def _cache(self, index: int) -> Tile | None:
        x1, y1, x2, y2 = self.extents[index].tolist()
        size_bytes = (
            (x2 - x1) * (y2 - y1) * (len(self.profile.band_names) * (1 if self.profile.dtype == "uint8" else 4) + 1)
        )
        if size_bytes > self._room_bytes:
            return None
        self._room_bytes -= size_bytes
        self._cached[index] = self._read_labelled(index, Window(x1, y1, x2 - x1, y2 - y1))
        self._close_files(keep=1)  # the next image may be another tile of this file
        return self._cached[index]

    def _read_labelled(self, index: int, window: Window) -> Tile:
        tile = self._view(index).read(window)
        area = self.images[index].area
        if area is None:
            return tile
        from rasterio.features import rasterize

        in_window = shapely.transform(area, lambda points: points * self.scales[index] - (window.x, window.y))
        valid = rasterize([in_window], (window.height, window.width), dtype="uint8").view(bool)
        if tile.valid is not None:
            valid &= tile.valid
        return Tile(tile.pixels * valid[..., None], valid, window)

    def _view(self, index: int) -> View:
        image = self.images[index]
        if image.path not in self._open:
            self._close_files(keep=MOST_OPEN_FILES - 1)
            scene = open_image(image, self._options)
            self._open[image.path] = scene, View(scene, self.profile, training=True)
        self._open.move_to_end(image.path)
        return self._open[image.path][1]

    def _close_files(self, keep: int) -> None:
        while len(self._open) > keep:
            self._open.popitem(last=False)[1][0].close()
