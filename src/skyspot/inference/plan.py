"""Which windows a scan reads."""

import math

from skyspot.imagery.windows import Window, check_grid, tile_grid
from skyspot.spec.metadata import ObjectSizes

SIDE_STEP_PX = 32
"""A network's input has sides that are multiples of this."""
LARGEST_TILE_PX = 1536
"""Larger tiles save little more overlap, and make memory depend more on how a scene happens to divide."""
SMALLEST_OVERLAP_PX = 32
AMPLE_OVERLAP_PX = 96
LARGEST_OVERLAP_FRACTION = 0.25


def overlap_for(sizes: ObjectSizes, tile_px: int | None, enlarged: float = 1.0) -> int:
    """An overlap in which small objects are seen whole, and three quarters of a large one, whose pieces are joined."""
    large_px = sizes.p99 * enlarged
    wanted = max(SMALLEST_OVERLAP_PX, min(large_px, AMPLE_OVERLAP_PX), large_px / 2)
    return min(math.ceil(wanted), int((tile_px or LARGEST_TILE_PX) * LARGEST_OVERLAP_FRACTION))


def check_tiling(tile_px: int | None, overlap_px: int) -> None:
    check_grid(LARGEST_TILE_PX if tile_px is None else tile_px, overlap_px)


def plan_windows(width: int, height: int, tile_px: int | None, overlap_px: int, cell_px: int = 1) -> list[list[Window]]:
    """Rows of tiles of `tile_px`; or, given no size, of the fewest and smallest equal tiles that cover the raster.

    Args:
        cell_px: Tiles start and end on multiples of this, where they are large enough to. A network's answer changes
            a little as an object shifts within its coarsest cell; on such tiles it is the same whatever the grid.
    """
    check_tiling(tile_px, overlap_px)
    if (tile_px or LARGEST_TILE_PX) // cell_px <= math.ceil(overlap_px / cell_px):
        cell_px = 1
    across, down, overlap = (math.ceil(length / cell_px) for length in (width, height, overlap_px))
    if tile_px is not None:
        rows = tile_grid(across, down, tile_px // cell_px, overlap).rows()
    else:
        (xs, wide), (ys, high) = (_even_spans(span, LARGEST_TILE_PX // cell_px, overlap) for span in (across, down))
        rows = [[Window(x, y, wide, high) for x in xs] for y in ys]

    def in_pixels(cells: Window) -> Window:
        x1, y1, x2, y2 = (cell_px * edge for edge in cells.bounds)
        return Window(x1, y1, min(x2, width) - x1, min(y2, height) - y1)

    return [[in_pixels(cells) for cells in row] for row in rows]


def _even_spans(length: int, longest: int, overlap: int) -> tuple[list[int], int]:
    """The origins and the length of the spans."""
    if length <= longest:
        return [0], length
    count = math.ceil((length - overlap) / (longest - overlap))
    side = math.ceil((length + (count - 1) * overlap) / count)
    return [index * (length - side) // (count - 1) for index in range(count)], side
