"""The one scan loop: read tiles, run any detector on them, and yield finished objects a row of tiles at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections, clip_boxes
from skyspot.imagery import Raster, Tile, Window, valid_area
from skyspot.inference.plan import plan_windows
from skyspot.inference.seams import Seam, SeamMerger
from skyspot.inference.workers import Pending, Workers
from skyspot.progress import Progress

Predict = Callable[[np.ndarray], Detections]
"""Takes one tile's (H, W, bands) pixels, and returns what it sees there, in the tile's pixels."""

SAMPLES_PER_SIDE = 5
FEWEST_VALID_SAMPLES = 5  # a fifth of a box, so that an object on the border of the imagery stays


@dataclass(frozen=True)
class Row:
    """What one row of tiles adds to a scan.

    Attributes:
        objects: Those that no later row can change.
        ground: The valid pixels that the row's tiles covered.
        seam: Pass it as `start` to go on from the next row.
        fraction: How much of the scan is now done; exactly 1 for the last row.
    """

    objects: Detections
    ground: shapely.Geometry
    seam: Seam
    fraction: float


def start_rows(
    raster: Raster,
    predict: Predict,
    tile_px: int | None,
    overlap_px: int,
    workers: Workers,
    *,
    area: shapely.Geometry | None = None,
    start: Seam | None = None,
    cell_px: int = 1,
    readers: int = 0,
) -> Iterator[Pending[Row]]:
    """Read each row of tiles and hand it to `workers`. Finish the rows in order; they no longer need the raster.

    Args:
        tile_px: None fits the tiles to the raster.
        area: Only tiles that meet it are read, and only objects centred in it are kept. In the raster's pixels.
        start: The `seam` of the last finished row of an earlier scan with the same arguments.
        cell_px: See `plan_windows`.
        readers: How many threads read ahead of this one.
    """
    rows = plan_windows(raster.width, raster.height, tile_px, overlap_px, cell_px)
    merger = SeamMerger(np.array([[window.bounds for window in row] for row in rows], float), start or Seam())
    shapely.prepare(area)

    def finish(row: Sequence[Window], seen: dict[Window, Future[Detections]], grounds: list[shapely.Geometry]) -> Row:
        nothing = Detections()
        objects = merger.add_row([seen[window].result() if window in seen else nothing for window in row])
        ground = all_ground(grounds)
        if area is not None:
            objects, ground = objects[shapely.intersects_xy(area, objects.centers)], ground.intersection(area)
        return Row(objects, ground, merger.seam, merger.seam.rows_done / len(rows))

    def wanted(row: Sequence[Window]) -> list[Window]:
        inside = [window for window in row if area is None or area.intersects(shapely.box(*window.bounds))]
        return [window for window in inside if not raster.is_empty(window)]

    left = rows[merger.seam.rows_done :]
    for row, tiles in zip(left, raster.read_rows(map(wanted, left), readers), strict=True):
        seen, grounds = {}, []
        for tile in tiles:
            if not tile.is_empty:
                seen[tile.window] = workers.submit(_look, predict, tile)
                grounds.append(valid_area(tile))
        yield Pending(partial(finish, row, seen, grounds), list(seen.values()))


def gather(rows: Iterable[Row], description: str, progress: Progress) -> tuple[Detections, shapely.Geometry]:
    """All the objects of a scan, and all the ground that it covered."""
    parts, grounds = [], []
    for row in rows:
        parts.append(row.objects)
        grounds.append(row.ground)
        progress(description, row.fraction)
    return Detections.concatenate(parts), all_ground(grounds)


def all_ground(grounds: Sequence[shapely.Geometry]) -> shapely.Geometry:
    return shapely.union_all(grounds).simplify(0)


def _look(predict: Predict, tile: Tile) -> Detections:
    """What `predict` sees on the tile's imagery, in the raster's pixels."""
    window = tile.window
    found = _checked(predict(tile.pixels), window)
    x1, y1, x2, y2 = found.boxes.T
    found = found[(x1 < window.width) & (y1 < window.height) & (x2 > 0) & (y2 > 0)]
    if found.corners is None:
        found = found.replace(boxes=clip_boxes(found.boxes, (0, 0, window.width, window.height)))
    if tile.valid is not None:
        found = found[_on_imagery(found.boxes, tile.valid)]
    return found.moved(offset=(window.x, window.y))


def _on_imagery(boxes: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """(N,) whether enough of each box lies on valid pixels. Boxes are in the pixels of the (H, W) mask."""
    steps = (np.arange(SAMPLES_PER_SIDE) + 0.5) / SAMPLES_PER_SIDE
    points = boxes[:, :2, None] + (boxes[:, 2:] - boxes[:, :2])[:, :, None] * steps
    x = points[:, 0].astype(int).clip(0, valid.shape[1] - 1)
    y = points[:, 1].astype(int).clip(0, valid.shape[0] - 1)
    return valid[y[:, :, None], x[:, None, :]].sum(axis=(1, 2)) >= FEWEST_VALID_SAMPLES


def _checked(found: object, window: Window) -> Detections:
    place = f"For the tile at x={window.x}, y={window.y}, the detector returned"
    if not isinstance(found, Detections):
        raise SkyspotError(
            f"{place} a {type(found).__name__}. Return skyspot.Detections, with no rows if it sees nothing."
        )
    if not (np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()):
        raise SkyspotError(f"{place} a box or score that is not finite. Check the model, and the pixel values it gets.")
    if (found.sizes < 0).any():
        raise SkyspotError(f"{place} a box of negative size. Boxes are x1, y1, x2, y2, not x, y, width, height.")
    return found
