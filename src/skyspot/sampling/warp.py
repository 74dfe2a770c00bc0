"""Augmentation that moves pixels: symmetry, zoom, stretch, rotation and shear, applied in one warp."""

import cv2
import numpy as np
import shapely

from skyspot.geometry import Detections, box_areas, clip_boxes
from skyspot.geometry.polygons import rectangle_corners, smallest_rectangles
from skyspot.imagery import Tile
from skyspot.sampling.crop import Crop
from skyspot.spec.recipe import Recipe

LEAST_VISIBLE = 0.5
"""An object is ignored where less of it shows. For one larger than a whole crop, this is a share of what could show."""


def draw_distortion(recipe: Recipe, rng: np.random.Generator, oriented: bool = False) -> np.ndarray:
    """A (2, 2) matrix that takes offsets in the image to offsets in the crop."""
    quarter_turns = rng.integers(4) if recipe.symmetries == "all" else 0
    # An upright box is only an estimate once it is turned, so half of them stay exact.
    turn_deg = rng.uniform(-1, 1) * (recipe.rotation_deg or 0) * (oriented or rng.random() < 0.5)
    angle = np.radians(90 * quarter_turns + turn_deg)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).round(12)
    mirror = np.diag([-1 if recipe.symmetries != "none" and rng.random() < 0.5 else 1, 1])
    shear_x, shear_y = np.tan(np.radians(rng.uniform(-1, 1, 2) * recipe.shear_deg))
    if rng.random() >= recipe.shear_share:
        shear_x = shear_y = 0
    stretch = 1 if oriented else (1 + recipe.stretch) ** rng.uniform(-1, 1)  # a rectangle would lose its right angles
    zoom = rng.uniform(min(recipe.zoom), max(recipe.zoom))
    return zoom * np.array([[stretch, shear_x], [shear_y, 1 / stretch]]) @ rotation @ mirror


def warp(
    tile: Tile,
    objects: Detections,
    name: str,
    distortion: np.ndarray,
    center: np.ndarray,
    size: np.ndarray,
    crop_px: int,
) -> Crop:
    """Cut `size` (width, height) around `center`. `tile`, `objects` and `center` are in the image's pixels."""
    shift = size / 2 - distortion @ center
    # OpenCV counts from the centre of the tile's first pixel, and we from the image's outer corner.
    first_pixel = np.array([tile.window.x, tile.window.y]) + 0.5
    matrix = np.column_stack([distortion, distortion @ first_pixel + shift - 0.5])
    width, height = map(int, size)

    bands = tile.pixels.shape[2]
    groups = [tile.pixels[..., band : band + 4] for band in range(0, bands, 4)]  # OpenCV's limit
    pixels = np.dstack([cv2.warpAffine(group, matrix, (width, height)) for group in groups])
    if tile.valid is None:
        background = np.ones((height, width), bool)
    else:
        valid = tile.valid.view(np.uint8)
        background = cv2.warpAffine(valid, matrix, (width, height), flags=cv2.INTER_NEAREST).view(bool)

    clip = _clip_upright if objects.corners is None else _clip_oriented
    clipped, shares = clip(objects.outlines @ distortion.T + shift, width, height)
    could_show = (crop_px / (objects.sizes * np.sqrt(abs(np.linalg.det(distortion))))).clip(max=1).prod(axis=1)
    visible = (shares / could_show).clip(max=1)
    crop = Crop(pixels, clipped.replace(labels=objects.labels, scores=visible)[shares > 0], background, (name,))
    crop.ignore(((visible < LEAST_VISIBLE) | (objects.flags != 0))[shares > 0])
    return crop


def _clip_upright(outlines: np.ndarray, width: int, height: int) -> tuple[Detections, np.ndarray]:
    """What a crop shows of a box for each of the (N, 4, 2) outlines, and (N,) what share of the box that is.

    Objects seldom reach into their boxes' corners, so the box goes around the ellipse within the outline (Kalra et al.
    2021). One around the corners would grow with every degree of a turn.
    """
    halves = np.hypot(outlines[:, 1] - outlines[:, 0], outlines[:, 2] - outlines[:, 1]) / 2
    centers = outlines.mean(axis=1)
    whole = np.hstack([centers - halves, centers + halves])
    boxes = clip_boxes(whole, (0, 0, width, height))
    return Detections(boxes), box_areas(boxes) / box_areas(whole)


def _clip_oriented(outlines: np.ndarray, width: int, height: int) -> tuple[Detections, np.ndarray]:
    """As `_clip_upright`, on each rectangle's own axes: one that is cut gets shorter, and keeps its angle."""
    rectangles, shares = smallest_rectangles(outlines), np.ones(len(outlines))
    cut = ((outlines < 0) | (outlines > (width, height))).any(axis=(1, 2))
    if cut.any():
        x, y, length, breadth, angle = rectangles[cut].T
        centers, axes = x + 1j * y, np.exp(1j * angle)
        frame = (np.array([0, width, width + 1j * height, 1j * height]) - centers[:, None]) / axes[:, None]
        whole = shapely.box(-length / 2, -breadth / 2, length / 2, breadth / 2)
        shown = whole & shapely.polygons(np.dstack([frame.real, frame.imag]))
        x1, y1, x2, y2 = np.nan_to_num(shapely.bounds(shown)).T
        centers += (x1 + x2 + 1j * (y1 + y2)) / 2 * axes
        rectangles[cut] = np.column_stack([centers.real, centers.imag, x2 - x1, y2 - y1, angle])
        shares[cut] = shapely.area(shown) / (length * breadth)
    return Detections.oriented(rectangle_corners(rectangles)), shares
