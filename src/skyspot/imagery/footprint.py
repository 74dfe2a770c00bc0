"""The part of a raster that holds data, as a shape."""

import numpy as np
import shapely

from skyspot.imagery.raster import Tile

CELL_PX = 8
"""The edge of the data is traced on a grid this coarse, which is fixed to the raster so that tiles agree."""


def valid_area(tile: Tile) -> shapely.Geometry:
    """The valid part of a tile, in its raster's pixels. A scan unites these, and so decodes nothing twice."""
    window = tile.window
    if tile.valid is None:
        return shapely.box(*window.bounds)
    xs, ys = _cell_edges(window.x, window.width), _cell_edges(window.y, window.height)
    cells = tile.valid[(ys[:-1] + ys[1:]) // 2 - window.y][:, (xs[:-1] + xs[1:]) // 2 - window.x]
    rows, columns = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))  # each run's start, then its end
    runs = shapely.box(xs[columns[::2]], ys[rows[::2]], xs[columns[1::2]], ys[rows[::2] + 1])
    return shapely.union_all(runs).simplify(0) if len(runs) else shapely.Polygon()


def _cell_edges(start: int, length: int) -> np.ndarray:
    return np.array([start, *range(start - start % CELL_PX + CELL_PX, start + length, CELL_PX), start + length])
