"""A step's crops as a few arrays. This needs no PyTorch, so the processes that draw them start quickly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from skyspot.geometry.polygons import smallest_rectangles
from skyspot.imagery.resampling import shrink
from skyspot.sampling.crop import Crop


@dataclass(frozen=True)
class Batch:
    """`pixels` is (B, H, W, bands), and `images` names what they show. The rest are as in `Targets`."""

    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    background: np.ndarray
    angles: np.ndarray | None
    visible: np.ndarray
    images: frozenset[str]

    def __len__(self) -> int:
        return len(self.pixels)

    def shrunk_to(self, side_px: int) -> Self:
        factor = side_px / self.pixels.shape[1]
        if factor == 1:
            return self
        pixels = np.stack([shrink(crop, side_px, side_px) for crop in self.pixels])
        nearest = ((np.arange(side_px) + 0.5) / factor).astype(int)
        background = self.background.take(nearest, axis=1).take(nearest, axis=2)
        return replace(self, pixels=pixels, boxes=self.boxes * factor, background=background)

    def padded_to(self, objects: int) -> Self:
        """With that many rows for each crop's objects. Padding gets a box of 1 px, whose losses are finite."""

        def pad(array: np.ndarray, value: int = 0) -> np.ndarray:
            padded = np.full((len(self), objects, *array.shape[2:]), value, array.dtype)
            padded[:, : array.shape[1]] = array
            return padded

        boxes, labels = pad(self.boxes), pad(self.labels, -1)
        boxes[labels < 0] = 0, 0, 1, 1
        angles = None if self.angles is None else pad(self.angles)
        return replace(self, boxes=boxes, labels=labels, angles=angles, visible=pad(self.visible))


def collate(crops: Sequence[Crop]) -> Batch:
    most = max(1, *(len(crop.objects) for crop in crops))
    boxes, labels = np.zeros((len(crops), most, 4), np.float32), np.full((len(crops), most), -1)
    visible = np.zeros(labels.shape, np.float32)
    for row, crop in enumerate(crops):
        boxes[row, : len(crop.objects)] = crop.objects.boxes
        labels[row, : len(crop.objects)] = crop.objects.labels
        visible[row, : len(crop.objects)] = crop.objects.scores
    angles = None
    if crops[0].objects.corners is not None:
        rectangles = np.zeros((len(crops), most, 5), np.float32)
        rectangles[labels >= 0] = smallest_rectangles(np.concatenate([crop.objects.outlines for crop in crops]))
        centers, halves = rectangles[..., :2], rectangles[..., 2:4] / 2
        boxes, angles = np.dstack([centers - halves, centers + halves]), rectangles[..., 4].copy()
    pixels, background = np.stack([crop.pixels for crop in crops]), np.stack([crop.background for crop in crops])
    images = frozenset(name for crop in crops for name in crop.images)
    return Batch(pixels, boxes, labels, background, angles, visible, images)
