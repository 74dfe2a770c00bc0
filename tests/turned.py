"""Scenes of turned rectangles, and a detector that finds exactly those."""

import cv2
import numpy as np
from blobs import BRIGHT, GROUND, blob_info

from skyspot.api.detect import Detector
from skyspot.geometry.polygons import polygon_iou, rectangle_corners, smallest_rectangles
from skyspot.inference.finder import Finder
from skyspot.sampling.crop import Crop
from skyspot.sampling.warp import Cuts
from skyspot.spec.architecture import Architecture

FINE = 4  # samples along each side of a pixel


def corners_of(rows):
    """From rows of center x, center y, length, width and degrees."""
    return rectangle_corners(np.array(rows, float) * (1, 1, 1, 1, np.pi / 180))


def paint_turned(width, height, corners, colours=((BRIGHT,) * 3,)):
    """Colours are used in turn."""
    pixels = np.full((FINE * height, FINE * width, 3), GROUND, np.uint8)
    for index, points in enumerate(corners):
        cv2.fillConvexPoly(pixels, np.rint(points * FINE - 0.5).astype(np.int32), colours[index % len(colours)])
    return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)


def best_ious(truth, found):
    """Each true polygon's best overlap with what was found."""
    return polygon_iou(truth[:, None], found.corners).max(axis=1)


class TurnedRuntime:
    """Calls every bright patch a ship, and gives its smallest rectangle."""

    streams = 2

    def __call__(self, levels):
        bright = (levels[..., 0] > (GROUND + BRIGHT) / 2).astype(np.uint8)
        patches = cv2.findContours(bright, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        corners = np.reshape([cv2.boxPoints(cv2.minAreaRect(patch)) for patch in patches], (-1, 4, 2)) + 0.5
        rectangles = smallest_rectangles(corners.astype(float))
        rectangles[:, 2:4] += 0.3  # contours run through the centres of the outer pixels
        return rectangles.astype(np.float32), np.tile(np.float32([0.9, 0]), (len(corners), 1))


def turned_detector(folder, **changes):
    file = folder / "model.onnx"
    file.write_bytes(b"weights")
    return Detector(Finder(TurnedRuntime(), blob_info(architecture=Architecture(oriented=True), **changes)), file)


def cut_one(tile, objects, distortion, center, side):
    """One square piece of a tile, as a crop."""
    cuts = Cuts(distortion[None], np.array([center]), np.array([[side, side]]))
    ((pixels, _),), (shown, _) = cuts.pixels([tile]), cuts.objects(objects, np.zeros(len(objects), int), side)
    crop = Crop(pixels, shown, np.ones((side, side), bool), ())
    crop.ignore(shown.scores == 0)
    return crop
