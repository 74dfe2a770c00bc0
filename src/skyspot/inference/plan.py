"""Which windows a scan reads."""

import math

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.imagery import Window, tile_grid
from skyspot.spec.metadata import ObjectSizes

SIDE_STEP_PX = 32
"""A network's input has sides that are multiples of this."""
LARGEST_TILE_PX = 1536
"""Larger tiles save little more overlap, and make memory depend more on how a scene happens to divide."""
SMALLEST_OVERLAP_PX = 32
AMPLE_OVERLAP_PX = 96
LARGEST_OVERLAP_FRACTION = 0.25


def overlap_for(sizes: ObjectSizes, tile_px: int | None) -> int:
    """An overlap in which small objects are seen whole, and three quarters of a large one, whose pieces are joined."""
    wanted = max(SMALLEST_OVERLAP_PX, min(sizes.p99, AMPLE_OVERLAP_PX), sizes.p99 / 2)
    return min(math.ceil(wanted), int((tile_px or LARGEST_TILE_PX) * LARGEST_OVERLAP_FRACTION))


def check_tiling(tile_px: int | None, overlap_px: int) -> None:
    if tile_px is not None and tile_px < 1:
        raise SkyspotError(f"The tile size is {tile_px} px. Give a size of 1 px or more.")
    tile_px = tile_px or LARGEST_TILE_PX
    if not 0 <= overlap_px < tile_px:
        raise SkyspotError(
            f"The overlap is {overlap_px} px, but tiles are {tile_px} px. "
            f"Give an overlap from 0 to {tile_px - 1} px, or larger tiles."
        )


def plan_windows(width: int, height: int, tile_px: int | None, overlap_px: int) -> list[list[Window]]:
    """Rows of tiles of `tile_px`; or, given no size, of the fewest and smallest equal tiles that cover the raster."""
    check_tiling(tile_px, overlap_px)
    if tile_px is not None:
        return [list(row) for row in tile_grid(width, height, tile_px, overlap_px).rows()]
    (xs, tile_width), (ys, tile_height) = _even_spans(width, overlap_px), _even_spans(height, overlap_px)
    return [[Window(x, y, tile_width, tile_height) for x in xs] for y in ys]


def _even_spans(length: int, overlap_px: int) -> tuple[list[int], int]:
    if length <= LARGEST_TILE_PX:
        return [0], length
    count = math.ceil((length - overlap_px) / (LARGEST_TILE_PX - overlap_px))
    side = math.ceil((length + (count - 1) * overlap_px) / count / SIDE_STEP_PX) * SIDE_STEP_PX
    return np.linspace(0, length - side, count).round().astype(int).tolist(), side
