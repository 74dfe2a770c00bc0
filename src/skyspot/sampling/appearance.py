"""Augmentation that changes how a crop looks, and moves nothing."""

import cv2
import numpy as np

from skyspot.geometry import box_areas, intersections
from skyspot.sampling.crop import Crop
from skyspot.spec.recipe import Recipe

GREY = 114
MOST_HIDDEN = 0.6


def vary_colour(pixels: np.ndarray, recipe: Recipe, is_rgb: bool, rng: np.random.Generator) -> np.ndarray:
    """Multiply brightness and, for 8-bit RGB alone, hue and saturation. Bytes saturate; floats are not clipped."""
    hue, saturation, brightness = 1 + rng.uniform(-1, 1, 3) * (recipe.hue, recipe.saturation, recipe.brightness)
    if rng.random() >= recipe.brightness_share:
        brightness = 1.0
    if pixels.dtype != np.uint8:
        return pixels * np.float32(brightness)
    if not is_rgb:
        return cv2.convertScaleAbs(pixels, alpha=brightness).reshape(pixels.shape)
    levels = np.arange(256)
    table = np.stack([np.rint(levels * hue) % 180, levels * saturation, levels * brightness], axis=1)
    hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), np.rint(table).clip(0, 255).astype(np.uint8)[None])
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def occlude(crop: Crop, rng: np.random.Generator) -> None:
    """Paint one to four grey rectangles, with sides of 2% to 10% of the crop's, and ignore objects that they hide."""
    side = len(crop.pixels)
    count = rng.integers(1, 5)
    sizes = np.ceil(rng.uniform(0.02, 0.1, (count, 2)) * side).astype(int)
    origins = rng.integers(0, side - sizes + 1)
    rectangles = np.hstack([origins, origins + sizes])
    for x1, y1, x2, y2 in rectangles:
        crop.pixels[y1:y2, x1:x2] = GREY
    boxes = crop.objects.boxes
    crop.ignore(intersections(boxes[:, None], rectangles).sum(axis=1) > MOST_HIDDEN * box_areas(boxes))
