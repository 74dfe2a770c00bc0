"""Augmentation that moves pixels: symmetry, zoom, rotation and shear, applied in one warp."""

import cv2
import numpy as np

from skyspot.geometry import Detections, box_areas, boxes_around, clip_boxes
from skyspot.imagery import Tile
from skyspot.sampling.crop import Crop
from skyspot.spec.recipe import Recipe

LEAST_VISIBLE = 0.5
"""An object with less of its box inside the crop is ignored."""


def draw_distortion(recipe: Recipe, rng: np.random.Generator) -> np.ndarray:
    """A (2, 2) matrix that takes offsets in the image to offsets in the crop."""
    quarter_turns = rng.integers(4) if recipe.symmetries == "all" else 0
    angle = np.radians(90 * quarter_turns + rng.uniform(-1, 1) * recipe.rotation_deg)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).round(12)
    mirror = np.diag([-1 if recipe.symmetries != "none" and rng.random() < 0.5 else 1, 1])
    shear_x, shear_y = np.tan(np.radians(rng.uniform(-1, 1, 2) * recipe.shear_deg)) * (
        rng.random() < recipe.shear_share
    )
    return rng.uniform(*sorted(recipe.zoom)) * np.array([[1, shear_x], [shear_y, 1]]) @ rotation @ mirror


def warp(
    tile: Tile, objects: Detections, name: str, distortion: np.ndarray, center: np.ndarray, size: np.ndarray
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

    whole = boxes_around(objects.outlines @ distortion.T + shift)
    boxes = clip_boxes(whole, (0, 0, width, height))
    shown = box_areas(boxes) > 0
    crop = Crop(pixels, Detections(boxes[shown], labels=objects.labels[shown]), background, (name,))
    cut = box_areas(boxes) < LEAST_VISIBLE * box_areas(whole)
    crop.ignore((cut | (objects.flags != 0))[shown])
    return crop
