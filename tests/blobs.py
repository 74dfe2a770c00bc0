"""Scenes of bright rectangles, and detectors that find exactly those, for tests of scanning that need no network."""

import cv2
import numpy as np

from skyspot.api.detect import Detector
from skyspot.geometry import Detections
from skyspot.imagery import InputProfile
from skyspot.inference.finder import Finder
from skyspot.spec.architecture import Architecture
from skyspot.spec.metadata import ModelInfo, ObjectSizes

GROUND = 40
BRIGHT = 250


def paint(width, height, boxes, brightness=BRIGHT):
    pixels = np.full((height, width, 3), GROUND, np.uint8)
    for (x1, y1, x2, y2), value in zip(boxes, np.broadcast_to(brightness, len(boxes)), strict=True):
        pixels[y1:y2, x1:x2] = value
    return pixels


def scattered(width, height, seed=0, cell=50):
    """(N, 4) whole-pixel boxes that do not touch."""
    rng = np.random.default_rng(seed)
    cells = np.mgrid[: width // cell, : height // cell].reshape(2, -1).T * cell
    low = cells + rng.integers(1, cell // 2, cells.shape)
    return np.hstack([low, low + rng.integers(8, cell // 2, cells.shape)])


def find_blobs(pixels):
    """Each bright patch, scored by its brightness."""
    red = pixels[..., 0]
    x, y, width, height, _ = cv2.connectedComponentsWithStats((red > (GROUND + BRIGHT) / 2).astype(np.uint8))[2][1:].T
    return Detections(np.column_stack([x, y, x + width, y + height]), red[y + height // 2, x + width // 2] / 255)


def in_order(boxes):
    return sorted(np.asarray(boxes, float).round(2).tolist())


class BlobRuntime:
    """Calls every blob a ship. `shapes` lists the tiles that it was given."""

    streams = 2

    def __init__(self):
        self.shapes = []

    def __call__(self, levels):
        self.shapes.append(levels.shape[:2])
        found = find_blobs(levels)
        return found.boxes.astype(np.float32), np.column_stack([found.scores, 0 * found.scores]).astype(np.float32)


def blob_info(scale=1.0, gsd_m=None, **changes):
    gsd_range_m = gsd_m and (gsd_m / 1.25, gsd_m * 1.25)
    fields = {
        "architecture": Architecture(),
        "classes": ("ship", "plane"),
        "input": InputProfile(("red", "green", "blue"), "uint8", (0,) * 3, (255,) * 3, scale, gsd_m, gsd_range_m),
        "object_sizes_px": ObjectSizes(smallest=8, median=16, p99=40, largest=60),
        "crop_px": 128,
        "min_score": 0.7,
        "nms_iou": 0.5,
    }
    return ModelInfo(**fields | changes)


def blob_detector(folder, weights=b"weights", **changes):
    file = folder / "model.onnx"
    file.write_bytes(weights)
    return Detector(Finder(BlobRuntime(), blob_info(**changes)), file)
