"""Augmentation that changes how a crop looks, and moves nothing."""

import cv2
import numpy as np

from skyspot.geometry import box_areas, intersections
from skyspot.sampling.crop import Crop
from skyspot.spec.recipe import Recipe

GREY = 114
LEVELS = np.arange(256)
MOST_HIDDEN = 0.6
BLUR_SIGMA_PX = (0.4, 1.3)
HAZE_LEVEL = (140, 240)
HAZE_LETS_THROUGH = (0.35, 0.85)


def vary_colour(pixels: np.ndarray, recipe: Recipe, is_rgb: bool, rng: np.random.Generator) -> np.ndarray:
    """Vary brightness and, for 8-bit imagery alone, contrast; for 8-bit RGB, also hue, saturation and tint.

    Bytes saturate; floats are not clipped.
    """
    amounts = (recipe.hue, recipe.saturation, recipe.brightness, recipe.contrast)
    hue, saturation, brightness, contrast = 1 + rng.uniform(-1, 1, 4) * amounts
    if rng.random() >= recipe.brightness_share:
        brightness = 1.0
    if pixels.dtype != np.uint8:
        return pixels * np.float32(brightness)
    gains = np.full(pixels.shape[2], brightness)
    if is_rgb:
        table = np.column_stack([np.rint(LEVELS * hue) % 180, LEVELS * saturation, LEVELS * brightness])
        pixels = cv2.cvtColor(_look_up(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
        gains = 1 + rng.uniform(-1, 1, 3) * recipe.tint
    mean = pixels[::8, ::8].mean(axis=(0, 1))  # about mid-grey instead, a dark scene would go black
    return _look_up(pixels, gains * (mean + contrast * (LEVELS[:, None] - mean)))


def vary_sensor(pixels: np.ndarray, recipe: Recipe, is_rgb: bool, rng: np.random.Generator) -> np.ndarray:
    """Imitate other sensors and weather: blur; for 8-bit imagery, also haze; for 8-bit RGB, also a single grey band."""

    def happens(share: float) -> bool:
        return share > 0 and rng.random() < share

    if happens(recipe.blur_share):
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(*BLUR_SIGMA_PX)).reshape(pixels.shape)
    if pixels.dtype == np.uint8 and happens(recipe.haze_share):
        veil = rng.uniform(*HAZE_LEVEL) * rng.uniform(0.93, 1.07, pixels.shape[2])
        pixels = _look_up(pixels, veil + rng.uniform(*HAZE_LETS_THROUGH) * (LEVELS[:, None] - veil))
    if is_rgb and pixels.dtype == np.uint8 and happens(recipe.grey_share):
        pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return pixels


def _look_up(pixels: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table` is (256, bands): what each level becomes."""
    return cv2.LUT(pixels, np.rint(table).clip(0, 255).astype(np.uint8)[None]).reshape(pixels.shape)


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
