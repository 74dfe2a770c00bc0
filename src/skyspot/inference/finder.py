"""Scan scenes with one of skyspot's own models."""

import logging
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import shapely
from shapely import affinity

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.geometry.polygons import rectangle_corners
from skyspot.geometry.suppression import suppress
from skyspot.imagery import Scene, View
from skyspot.inference.passes import ONE_PASS, Passes
from skyspot.inference.plan import SIDE_STEP_PX, check_tiling, overlap_for
from skyspot.inference.runtime import DeviceRuntime, Runtime
from skyspot.inference.scan import Row, start_rows
from skyspot.inference.seams import Seam
from skyspot.inference.workers import Pending, Workers, finish_in_order
from skyspot.spec.metadata import ModelInfo

SCORING_FLOOR = 0.01
"""An anchor-free head starts every score here, so what lies below is background: most of the boxes, and no AP."""
ANCHORED_SCORING_FLOOR = 0.001
"""An anchored head multiplies objectness by class, so its true finds go lower."""
MERGING_FLOOR = 0.05
"""Views this faint still take part in merging, so that a higher `min_score` only ever removes objects."""

log = logging.getLogger(__name__)


class Finder:
    """A runtime and what its model knows, as a scanner of whole scenes."""

    def __init__(self, runtime: Runtime, info: ModelInfo) -> None:
        self.runtime = runtime
        self.info = info
        self.passes = ONE_PASS
        self._workers = Workers(runtime.streams)
        self._on_device = runtime if isinstance(runtime, DeviceRuntime) else None

    @property
    def scoring_floor(self) -> float:
        """The `min_score` for evaluation: low enough not to cut the precision-recall curve."""
        return ANCHORED_SCORING_FLOOR if self.info.architecture.anchored else SCORING_FLOOR

    def with_passes(self, passes: Passes) -> "Finder":
        """A finder on the same threads that looks at each tile in those ways."""
        finder = copy(self)
        finder.passes = passes
        return finder

    def find(
        self,
        scene: Scene,
        *,
        min_score: float,
        area: shapely.Geometry | None = None,
        tile_px: int | None = None,
        overlap_px: int | None = None,
    ) -> Detections:
        """Each object once, in scene pixels. See `start_rows`."""
        rows = self.start_rows(scene, min_score=min_score, area=area, tile_px=tile_px, overlap_px=overlap_px)
        return Detections.concatenate([row.objects for row in finish_in_order(rows)])

    def start_rows(
        self,
        scene: Scene,
        *,
        min_score: float,
        area: shapely.Geometry | None = None,
        tile_px: int | None = None,
        overlap_px: int | None = None,
        allow_enlarging: bool = False,
        start: Seam | None = None,
    ) -> Iterator[Pending[Row]]:
        """The scan as a stream, for `finish_in_order`. Chain those of many scenes to keep the runtime busy.

        `area` and each row's objects and ground are in scene pixels; `tile_px` and `overlap_px` in working pixels.
        """
        profile = replace(self.info.input, scale=self.info.input.scale * self.passes.largest)
        view = View(scene, profile, allow_enlarging=allow_enlarging)
        to_scene = 1 / np.array(view.scale)
        tile_px, overlap_px = self.tiling(tile_px, overlap_px)
        if area is not None:
            area = affinity.scale(area, *view.scale, origin=(0, 0))

        def in_scene(row: Row) -> Row:
            objects = row.objects[row.objects.scores >= min_score].moved(scale=to_scene)
            if self.info.architecture.oriented:  # also where no tile was read
                objects = objects.replace(corners=objects.outlines)
            return replace(row, objects=objects, ground=shapely.transform(row.ground, lambda points: points * to_scene))

        predict = partial(self.predict, min_score=min(min_score, MERGING_FLOOR))
        workers, readers = self._workers, self._on_device.readers if self._on_device else 0
        rows = start_rows(
            view, predict, tile_px, overlap_px, workers, area=area, start=start, cell_px=SIDE_STEP_PX, readers=readers
        )
        for row in rows:
            yield row.then(in_scene)

    def tiling(self, tile_px: int | None, overlap_px: int | None) -> tuple[int | None, int]:
        """The tile size and overlap to scan with, given those that were asked for. No size means fitted tiles."""
        if self.info.architecture.depends_on_tile_size:
            if tile_px is None:
                tile_px = self.info.crop_px
            elif tile_px != self.info.crop_px:
                log.warning(
                    "This model is at its best on tiles of %d px, the size that it trained on.", self.info.crop_px
                )
        if overlap_px is None:
            overlap_px = overlap_for(self.info.object_sizes_px, tile_px, self.passes.largest)
        check_tiling(tile_px, overlap_px)
        return tile_px, overlap_px

    def predict(self, levels: np.ndarray, min_score: float) -> Detections:
        """The objects in one (H, W, bands) tile of a `View`, in the tile's pixels."""

        def look(pixels: np.ndarray) -> Detections:
            return self._predict_once(pixels, min_score)

        if self.passes == ONE_PASS:
            return look(levels)
        return suppress(self.passes.look(levels, look, self.info.any_way_up), self.info.nms_iou)

    def _predict_once(self, levels: np.ndarray, min_score: float) -> Detections:
        height, width = levels.shape[:2]
        if height % SIDE_STEP_PX or width % SIDE_STEP_PX:
            levels = np.pad(levels, ((0, -height % SIDE_STEP_PX), (0, -width % SIDE_STEP_PX), (0, 0)))
        if self._on_device:
            boxes, scores = self._on_device.above(levels, min_score)
        else:
            boxes, scores = self.runtime(levels)
        if np.isnan(scores).any() or np.isnan(boxes).any():
            raise SkyspotError("The model's output is not a number. Check the imagery's values, or train it again.")
        slots, labels = np.divmod(np.flatnonzero(scores >= min_score), scores.shape[1])
        boxes, scores = boxes[slots], scores[slots, labels]
        if self.info.architecture.oriented:  # clipping would leave no rectangle
            candidates = Detections.oriented(rectangle_corners(boxes.astype(float)), scores, labels)
            candidates = candidates[(candidates.boxes[:, 0] < width) & (candidates.boxes[:, 1] < height)]
        else:
            candidates = Detections(boxes.clip(0, (width, height, width, height)), scores, labels)
        return suppress(candidates[candidates.areas > 0], self.info.nms_iou)
