"""How much upright boxes overlap. Boxes are (..., 4) x1, y1, x2, y2, and arguments broadcast against each other."""

import numpy as np


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The area that `a` and `b` share."""
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    return width.clip(min=0) * height.clip(min=0)


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union; 0 where both boxes are empty. For all pairs, pass `a[:, None]` and `b`."""
    shared = intersections(a, b)
    return shared / np.maximum(box_areas(a) + box_areas(b) - shared, np.finfo(np.float32).tiny)


def clip_boxes(boxes: np.ndarray, bounds: tuple[float, float, float, float]) -> np.ndarray:
    """Confine boxes to `bounds`. One that lies wholly outside is left with no area."""
    x1, y1, x2, y2 = bounds
    return boxes.clip((x1, y1, x1, y1), (x2, y2, x2, y2))
