"""One training crop, and the blending of two."""

from dataclasses import dataclass

import cv2
import numpy as np

from skyspot.geometry import Detections


@dataclass
class Crop:
    """
    Attributes:
        pixels: (H, W, bands) levels, uint8 or float32.
        objects: What to learn, in the crop's pixels. Each one's score is the share of it that shows.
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


def mixup(first: Crop, second: Crop, weight: float) -> Crop:
    """Blend two crops, and keep the objects of both."""
    return Crop(
        cv2.addWeighted(first.pixels, weight, second.pixels, 1 - weight, 0).reshape(first.pixels.shape),
        Detections.concatenate([first.objects, second.objects]),
        first.background & second.background,
        first.images + second.images,
    )
