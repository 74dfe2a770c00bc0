"""A made-up stretch of coast, with boats on the water and storage tanks and cars on the land."""

from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine

from skyspot.geometry import Detections, boxes_around

CLASSES = ("boat", "tank", "car")
PIXEL_M = 0.3
CELL_PX = 64  # at most one object to a cell, so that none overlap

_FIELDS = [(96, 118, 70), (128, 136, 84), (158, 146, 108), (82, 104, 66), (140, 128, 100)]
_PAINTS = [(235, 235, 230), (190, 45, 40), (40, 70, 160), (225, 190, 60), (35, 35, 40)]
_HULL = np.array([(-1, -0.3), (0.4, -0.34), (1, 0), (0.4, 0.34), (-1, 0.3)])
_CAR = np.array([(-1, -0.45), (1, -0.45), (1, 0.45), (-1, 0.45)])
_TANK = np.array([(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 24, endpoint=False)])


def write_scene(path: Path, side_px: int, seed: int) -> Detections:
    """Write a GeoTIFF in UTM, and return the objects that were drawn on it. Each seed lies further east."""
    rng = np.random.default_rng(seed)
    pixels, height = _draw_ground(side_px, rng)
    outlines, labels = [], []
    for corner in CELL_PX * np.indices((side_px // CELL_PX,) * 2).reshape(2, -1).T:
        center = corner + CELL_PX / 2 + rng.uniform(-10, 10, 2)
        above_sea = height[int(center[1]), int(center[0])]
        if abs(above_sea) > 0.15 and rng.random() < 0.2:
            labels.append(0 if above_sea < 0 else int(rng.integers(1, 3)))
            outlines.append(_draw_object(pixels, CLASSES[labels[-1]], center, rng))
    pixels = (cv2.GaussianBlur(pixels, (0, 0), 0.6) + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8)

    place = {"crs": "EPSG:32631", "transform": Affine(PIXEL_M, 0, 560_000 + 2000 * seed, 0, -PIXEL_M, 5_760_000)}
    with rasterio.open(path, "w", "GTiff", side_px, side_px, 3, dtype="uint8", compress="deflate", **place) as file:
        file.write(pixels.transpose(2, 0, 1))
    return Detections([boxes_around(outline[None])[0] for outline in outlines], labels=labels)


def _draw_ground(side_px: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The picture, and the height of the ground, which is negative under water."""

    def noise(cell_px: int) -> np.ndarray:
        cells = side_px // cell_px + 2
        return cv2.resize(rng.normal(size=(cells, cells)), (side_px, side_px), interpolation=cv2.INTER_CUBIC)

    height = np.linspace(-1.6, 2, side_px) + 0.5 * noise(500) + 0.06 * noise(80)
    fields = np.array(_FIELDS, np.uint8)[rng.integers(len(_FIELDS), size=(side_px // 130, side_px // 190))]
    land = cv2.resize(fields, (side_px, side_px), interpolation=cv2.INTER_NEAREST) + 5 * noise(12)[..., None]
    land[noise(20) + noise(200) > 2.2] = (48, 72, 46)  # woods
    land[height < 0.08] = (205, 192, 160)  # the beach
    sea = (28, 66, 92) + np.exp(3 * height.clip(max=0))[..., None] * (45, 60, 40) + 2 * noise(6)[..., None]
    return np.where(height[..., None] > 0, land, sea).clip(0, 255).astype(np.uint8), height


def _draw_object(pixels: np.ndarray, name: str, center: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one object with its shadow, and return its (K, 2) outline."""
    shape, radius_px = {"boat": (_HULL, 17), "tank": (_TANK, 13), "car": (_CAR, 9)}[name]
    angle = rng.uniform(0, 2 * np.pi)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    offsets = shape * radius_px * rng.uniform(0.8, 1.2) @ turn
    paint = _PAINTS[rng.integers(len(_PAINTS))] if name == "car" else (222, 222, 216)
    for points, colour in ((offsets + 2, (24, 32, 34)), (offsets, paint), (0.45 * offsets, (120, 132, 146))):
        sixteenths = np.rint(16 * (points + center - 0.5)).astype(np.int32)
        cv2.fillPoly(pixels, [sixteenths], colour, cv2.LINE_AA, shift=4)
    return offsets + center
