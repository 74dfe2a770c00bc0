"""Augmentation that moves pixels: symmetry, zoom, stretch, rotation and shear, applied in one warp."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from skyspot.geometry import Detections, box_areas
from skyspot.geometry.polygons import rectangle_corners, smallest_rectangles
from skyspot.imagery import Tile
from skyspot.spec.recipe import Recipe

LEAST_VISIBLE = 0.5
"""An object is ignored where less of it shows. For one larger than a whole crop, this is a share of what could show."""


def draw_distortions(count: int, recipe: Recipe, rng: np.random.Generator, oriented: bool = False) -> np.ndarray:
    """(count, 2, 2) matrices that take offsets in an image to offsets in a crop."""

    def matrices(*entries: np.ndarray | float) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*entries), axis=1).reshape(count, 2, 2)

    quarter_turns = rng.integers(4 if recipe.symmetries == "all" else 1, size=count)
    # An upright box is only an estimate once it is turned, so half of them stay exact.
    turn_deg = rng.uniform(-1, 1, count) * (recipe.rotation_deg or 0) * (oriented | (rng.random(count) < 0.5))
    angle = np.radians(90 * quarter_turns + turn_deg)
    rotation = matrices(np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)).round(12)
    mirror = matrices(np.where((recipe.symmetries != "none") & (rng.random(count) < 0.5), -1, 1), 0, 0, 1)
    sheared = rng.random(count) < recipe.shear_share
    shear_x, shear_y = np.tan(np.radians(rng.uniform(-1, 1, (2, count)) * recipe.shear_deg)) * sheared
    # A stretched rectangle would lose its right angles.
    stretch = (1 + (0 if oriented else recipe.stretch)) ** rng.uniform(-1, 1, count)
    zoom = rng.uniform(min(recipe.zoom), max(recipe.zoom), (count, 1, 1))
    return zoom * matrices(stretch, shear_x, shear_y, 1 / stretch) @ rotation @ mirror


@dataclass(frozen=True)
class Cuts:
    """Pieces to cut from images.

    Attributes:
        distortions: (N, 2, 2) from `draw_distortions`.
        centers: (N, 2) the point of its image that is in each piece's middle.
        sizes: (N, 2) whole widths and heights.
    """

    distortions: np.ndarray
    centers: np.ndarray
    sizes: np.ndarray

    def pixels(self, tiles: Iterable[Tile]) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Each piece, from a tile that holds it, and which of its pixels are valid, unless all of the tile's are."""
        # OpenCV counts from the centre of the tile's first pixel, and we from the image's outer corner.
        from_origin = np.dstack([self.distortions, self._shifts() + self.distortions.sum(axis=2) / 2 - 0.5])
        for tile, matrix, size in zip(tiles, from_origin, self.sizes.tolist(), strict=True):
            matrix[:, 2] = matrix @ (tile.window.x, tile.window.y, 1)
            bands = range(0, tile.pixels.shape[2], 4)  # OpenCV's limit
            groups = [cv2.warpAffine(tile.pixels[..., band : band + 4], matrix, size) for band in bands]
            pixels = np.atleast_3d(groups[0]) if len(groups) == 1 else np.dstack(groups)
            if tile.valid is None:
                yield pixels, None
            else:
                yield pixels, cv2.warpAffine(tile.valid.view(np.uint8), matrix, size, flags=cv2.INTER_NEAREST) > 0

    def objects(self, labels: Detections, pieces: np.ndarray, crop_px: int) -> tuple[Detections, np.ndarray]:
        """Move each label from its image's pixels to those of one of the `pieces`.

        Returns:
            Those that show, each with the share of it that does as its score, and their pieces. One that is flagged,
            or of which too little shows, has a score of 0.
        """
        distortions, sizes = self.distortions[pieces], self.sizes[pieces]
        outlines = labels.outlines @ distortions.transpose(0, 2, 1) + self._shifts()[pieces, None]
        clipped, shares = (_clip_upright if labels.corners is None else _clip_oriented)(outlines, sizes)
        zooms = np.sqrt(np.abs(np.linalg.det(self.distortions)))[pieces, None]
        visible = (shares / (crop_px / (labels.sizes * zooms)).clip(max=1).prod(axis=1)).clip(max=1)
        visible[(visible < LEAST_VISIBLE) | (labels.flags != 0)] = 0
        # What is ignored must not reach into the next piece.
        boxes = np.where(visible[:, None] > 0, clipped.boxes, clipped.boxes.clip(0, np.tile(sizes, 2)))
        return clipped.replace(boxes=boxes, labels=labels.labels, scores=visible)[shares > 0], pieces[shares > 0]

    def _shifts(self) -> np.ndarray:
        return self.sizes / 2 - np.matvec(self.distortions, self.centers)


def _clip_upright(outlines: np.ndarray, sizes: np.ndarray) -> tuple[Detections, np.ndarray]:
    """What pieces of (N, 2) sizes show of a box for each of the (N, 4, 2) outlines, and (N,) what share that is.

    Objects seldom reach into their boxes' corners, so the box goes around the ellipse within the outline (Kalra et al.
    2021). One around the corners would grow with every degree of a turn.
    """
    halves = np.hypot(outlines[:, 1] - outlines[:, 0], outlines[:, 2] - outlines[:, 1]) / 2
    centers = outlines.mean(axis=1)
    whole = np.hstack([centers - halves, centers + halves])
    boxes = whole.clip(0, np.tile(sizes, 2))
    return Detections(boxes), box_areas(boxes) / box_areas(whole)


def _clip_oriented(outlines: np.ndarray, sizes: np.ndarray) -> tuple[Detections, np.ndarray]:
    """As `_clip_upright`, on each rectangle's own axes: one that is cut gets shorter, and keeps its angle."""
    rectangles, shares = smallest_rectangles(outlines), np.ones(len(outlines))
    cut = ((outlines < 0) | (outlines > sizes[:, None])).any(axis=(1, 2))
    if cut.any():
        x, y, length, breadth, angle = rectangles[cut].T
        centers, axes = x + 1j * y, np.exp(1j * angle)
        frame = (sizes[cut] @ np.array([[0, 1, 1, 0], [0, 0, 1j, 1j]]) - centers[:, None]) / axes[:, None]
        whole = shapely.box(-length / 2, -breadth / 2, length / 2, breadth / 2)
        shown = whole & shapely.polygons(np.dstack([frame.real, frame.imag]))
        x1, y1, x2, y2 = np.nan_to_num(shapely.bounds(shown)).T
        centers += (x1 + x2 + 1j * (y1 + y2)) / 2 * axes
        rectangles[cut] = np.column_stack([centers.real, centers.imag, x2 - x1, y2 - y1, angle])
        shares[cut] = shapely.area(shown) / (length * breadth)
    return Detections.oriented(rectangle_corners(rectangles)), shares
