"""The working scale, crop and batch that suit the labels' sizes."""

import numpy as np

from skyspot.geometry import Detections
from skyspot.geometry.polygons import polygon_areas
from skyspot.scoring.operating_point import FULL_WEIGHT_OBJECTS

SMALL_OBJECT_PX = 19.5
"""The size that the smallest tenth of the objects are brought to. Finer detail costs time and adds little."""
MOST_ENLARGING = 1.4
"""Enlarging adds no detail, and each step then shows fewer objects."""
TINY_OBJECT_PX = 12
"""Where the typical object stays below this, cells of 8 px are too coarse."""
FIRST_SIZE = 0.625
SMALLEST_TO_SHRINK_PX = 17.5
"""Where the smallest tenth stay below this, shrunk crops cost more accuracy than their speed gains."""
CROP_RANGE_PX = (256, 512)
SMALLEST_PIECE_PX = 85
"""A mosaic's smaller pieces would show too little of an object's surroundings."""
BATCH_PIXELS = 8 * 256**2


def choose_scale(objects: Detections) -> float:
    """Working pixels per pixel of `objects`."""
    scale = SMALL_OBJECT_PX / _small_side(objects)
    return 1.0 if abs(scale - 1) < 0.1 else min(float(f"{scale:.2g}"), MOST_ENLARGING)


def choose_first_size(objects: Detections) -> float:
    """Crops start shrunk, unless the objects are too small for that. `objects` are in working pixels."""
    return FIRST_SIZE if _small_side(objects) >= SMALLEST_TO_SHRINK_PX else 1.0


def needs_fine_stride(objects: Detections) -> bool:
    """`objects` are in working pixels."""
    return bool(np.median(_sides(objects)) < TINY_OBJECT_PX)


def choose_crop_px(large_object_px: float) -> int:
    """A crop that shows nearly every object whole, with some of its surroundings."""
    return int(np.clip(32 * round(1.25 * large_object_px / 32), *CROP_RANGE_PX))


def choose_mosaic_across(objects: Detections, crop_px: int) -> int:
    """As many pieces along a mosaic's side as hold a typical object of the largest class."""
    longer_sides = objects.sizes.max(axis=1)
    largest_px = max(np.median(longer_sides[objects.labels == label]) for label in np.unique(objects.labels))
    return int(np.clip(round(crop_px / max(largest_px, SMALLEST_PIECE_PX)), 2, 8))


def choose_batch(crop_px: int) -> int:
    return max(4, round(BATCH_PIXELS / crop_px**2))


def _small_side(objects: Detections) -> float:
    """What the smallest tenth stay within. Classes count equally, so a rare class of small objects is not lost."""
    counts = np.bincount(objects.labels)[objects.labels]
    weights = 1 / counts.clip(min=FULL_WEIGHT_OBJECTS)
    return float(np.quantile(_sides(objects), 0.1, weights=weights, method="inverted_cdf"))


def _sides(objects: Detections) -> np.ndarray:
    """(N,) the side of a square of each object's area."""
    return np.sqrt(objects.sizes.prod(axis=1) if objects.corners is None else polygon_areas(objects.corners))
