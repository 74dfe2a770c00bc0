"""One training crop, and the ways in which several become one."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from skyspot.geometry import Detections


@dataclass
class Crop:
    """
    Attributes:
        pixels: (H, W, bands) levels, uint8 or float32.
        objects: What to learn, in the crop's pixels.
        background: (H, W) bool; False where the lack of an object must not be learnt.
        images: The names of the images that it shows.
    """

    pixels: np.ndarray
    objects: Detections
    background: np.ndarray
    images: tuple[str, ...]

    def ignore(self, rows: np.ndarray) -> None:
        """Learn the masked objects neither as objects nor as background."""
        boxes = self.objects.boxes[rows].clip(min=0)
        for x1, y1, x2, y2 in np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int):
            self.background[y1:y2, x1:x2] = False
        self.objects = self.objects[~rows]


def mosaic(parts: Sequence[Crop]) -> Crop:
    """Join four crops that meet at a point: top left, top right, bottom left, bottom right."""
    height, width = parts[0].background.shape
    origins = [(0, 0), (width, 0), (0, height), (width, height)]

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        return np.vstack([np.hstack(arrays[:2]), np.hstack(arrays[2:])])

    return Crop(
        join([part.pixels for part in parts]),
        Detections.concatenate([part.objects.moved(offset=at) for part, at in zip(parts, origins, strict=True)]),
        join([part.background for part in parts]),
        tuple(name for part in parts for name in part.images),
    )


def mixup(first: Crop, second: Crop, weight: float) -> Crop:
    """Blend two crops, and keep the objects of both."""
    return Crop(
        cv2.addWeighted(first.pixels, weight, second.pixels, 1 - weight, 0).reshape(first.pixels.shape),
        Detections.concatenate([first.objects, second.objects]),
        first.background & second.background,
        first.images + second.images,
    )
