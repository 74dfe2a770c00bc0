"""Augmentation that changes how a crop looks, and moves nothing."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from skyspot.geometry import box_areas, intersections
from skyspot.sampling.crop import Crop
from skyspot.spec.recipe import Recipe

GREY = 114
LEVELS = np.arange(256, dtype=np.float32)[:, None]
MEAN_SAMPLES = (12, 12)
MOST_HIDDEN = 0.6
BLUR_SIGMA_PX = (0.4, 1.3)
HAZE_LEVEL = (140, 240)
HAZE_LETS_THROUGH = (0.35, 0.85)


def vary_colour(
    pieces: Sequence[np.ndarray], recipe: Recipe, is_rgb: bool, rng: np.random.Generator
) -> list[np.ndarray]:
    """Vary each piece's brightness; for 8-bit imagery, also contrast; for 8-bit RGB, also hue, saturation and tint.

    Bytes saturate; floats are not clipped.
    """
    amounts = np.array([recipe.hue, recipe.saturation, recipe.brightness, recipe.contrast])
    factors = (1 + rng.uniform(-1, 1, (len(pieces), 1, 4)) * amounts).astype(np.float32)
    factors[rng.random(len(pieces)) >= recipe.brightness_share, :, 2] = 1
    gains, contrast = factors[..., 2:3], factors[..., 3:]
    if pieces[0].dtype != np.uint8:
        return [pixels * gain for pixels, gain in zip(pieces, gains, strict=True)]
    if is_rgb:
        tables = LEVELS * factors[..., :3]
        tables[..., 0] = np.rint(tables[..., 0]) % 180
        in_hsv = (cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV) for pixels in pieces)
        pieces = [cv2.cvtColor(pixels, cv2.COLOR_HSV2RGB) for pixels in map(_look_up, in_hsv, _as_bytes(tables))]
        gains = (1 + rng.uniform(-1, 1, (len(pieces), 1, 3)) * recipe.tint).astype(np.float32)
    # Contrast turns about each piece's mean. About mid-grey, a dark scene would go black.
    samples = np.stack([cv2.resize(pixels, MEAN_SAMPLES, interpolation=cv2.INTER_NEAREST) for pixels in pieces])
    means = samples.reshape(len(pieces), math.prod(MEAN_SAMPLES), -1).mean(axis=1, keepdims=True, dtype=np.float32)
    return list(map(_look_up, pieces, _as_bytes(gains * contrast * LEVELS + gains * (1 - contrast) * means)))


def vary_sensor(pixels: np.ndarray, recipe: Recipe, is_rgb: bool, rng: np.random.Generator) -> np.ndarray:
    """Imitate other sensors and weather: blur; for 8-bit imagery, also haze; for 8-bit RGB, also a single grey band."""

    def happens(share: float) -> bool:
        return share > 0 and rng.random() < share

    if happens(recipe.blur_share):
        pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(*BLUR_SIGMA_PX)).reshape(pixels.shape)
    if pixels.dtype == np.uint8 and happens(recipe.haze_share):
        veil = rng.uniform(*HAZE_LEVEL) * rng.uniform(0.93, 1.07, pixels.shape[2])
        pixels = _look_up(pixels, _as_bytes(veil + rng.uniform(*HAZE_LETS_THROUGH) * (LEVELS - veil)))
    if is_rgb and pixels.dtype == np.uint8 and happens(recipe.grey_share):
        pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return pixels


def _look_up(pixels: np.ndarray, table: np.ndarray) -> np.ndarray:
    """`table` is (256, bands) bytes: what each level becomes."""
    return cv2.LUT(pixels, table[None]).reshape(pixels.shape)


def _as_bytes(levels: np.ndarray) -> np.ndarray:
    return np.rint(levels).clip(0, 255).astype(np.uint8)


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
