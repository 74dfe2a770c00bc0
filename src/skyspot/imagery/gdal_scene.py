"""Scenes that GDAL reads: by window where the format allows, through overviews where they exist."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import product

import numpy as np
import rasterio
from rasterio.enums import Interleaving

from skyspot.errors import SkyspotError
from skyspot.imagery.gdal_bands import GdalBands, has_mask_band, plan_bands
from skyspot.imagery.gdal_file import CACHE_BYTES, GdalFile
from skyspot.imagery.gdal_header import read_georeference, read_orientation, turned
from skyspot.imagery.jpeg_blocks import has_jpeg_blocks, read_jpeg_blocks
from skyspot.imagery.orientation import Orientation
from skyspot.imagery.raster import Raster, Tile
from skyspot.imagery.scene import Scene, SceneHeader, WholeScene, refuse_too_large
from skyspot.imagery.windows import Window

_SEQUENTIAL_DRIVERS = {"JPEG", "PNG", "GIF", "BIGGIF", "WEBP"}
KEPT_LOOKUPS = 256


def gdal_scene(path: str, name: str, bands: Sequence[int] | None) -> Scene:
    file = GdalFile(path, name)
    try:
        scene = file.use(lambda dataset: _open(file, dataset, bands))
    except BaseException:
        file.close()
        raise
    if not isinstance(scene, GdalScene):
        file.close()
    return scene


def _open(file: GdalFile, dataset: rasterio.DatasetReader, bands: Sequence[int] | None) -> Scene:
    if not dataset.count:
        raise SkyspotError(
            f"{file.name} has no bands of its own: it is a container of {len(dataset.subdatasets)} rasters. "
            "Extract the one you want with gdal_translate, as a GeoTIFF or a VRT."
        )
    georeference = read_georeference(dataset, file.name)
    orientation = read_orientation(dataset, georeference)
    whole = orientation.turns or _is_sequential(dataset)
    if whole:
        refuse_too_large(file.name, dataset.width, dataset.height)
    if georeference is not None and orientation.turns:
        georeference = turned(georeference, orientation, dataset.width, dataset.height)
    pixel_size_m = None if georeference is None else georeference.pixel_size_m
    header = SceneHeader(file.name, *orientation.size(dataset.width, dataset.height), georeference, pixel_size_m)
    plan = plan_bands(dataset, file.name, bands)
    if whole:
        return WholeScene(header, plan.dtype, plan.names, lambda: _decode_whole(file, plan, orientation))
    return GdalScene(file, dataset, header, plan)


class GdalScene(Scene):
    """A scene of any size, of which only the blocks under a window are decoded."""

    def __init__(self, file: GdalFile, dataset: rasterio.DatasetReader, header: SceneHeader, plan: GdalBands) -> None:
        super().__init__(header, plan.dtype, plan.names)
        self._file, self._plan = file, plan
        self._block_height, self._block_width = dataset.block_shapes[0]
        self.striped = _is_striped(dataset)
        self._overviews: dict[int, _Overview] = {}
        # Over a network, a table of blocks that failed to arrive would look like a table of unwritten blocks.
        self._may_be_sparse = dataset.driver == "GTiff" and not file.remote
        self._jpeg_blocks = plan.numbers == [1, 2, 3] and not file.remote and has_jpeg_blocks(dataset)
        self._table_is_whole = False
        self._lookups: dict[tuple[range, range], bool] = {}

    def _read(self, window: Window) -> Tile:
        def read(dataset: rasterio.DatasetReader) -> Tile:
            return self._plan.read(dataset, window, read_jpeg_blocks(dataset, window) if self._jpeg_blocks else None)

        return self._file.use(read)

    def _is_unwritten(self, window: Window) -> bool:
        if not self._may_be_sparse:
            return False
        x1, y1, x2, y2 = window.bounds
        columns = range(x1 // self._block_width, (x2 - 1) // self._block_width + 1)
        rows = range(y1 // self._block_height, (y2 - 1) // self._block_height + 1)
        # Each tile is asked about several times, and in a striped file all those of a row ask the same question.
        if (unwritten := self._lookups.get((columns, rows))) is None:
            if len(self._lookups) > KEPT_LOOKUPS:
                self._lookups.clear()
            unwritten = self._file.use(lambda dataset: self._lacks_blocks(dataset, columns, rows))
            self._lookups[columns, rows] = unwritten
        return unwritten

    def _lacks_blocks(self, dataset: rasterio.DatasetReader, columns: range, rows: range) -> bool:
        numbers = dataset.indexes if dataset.interleaving == Interleaving.band else (1,)
        if any(_has_block(dataset, column, row, number) for number, row, column in product(numbers, rows, columns)):
            return False
        if not self._table_is_whole:  # A file cut short within its table of blocks fails here, as it should.
            dataset.read(dataset.count, window=((self.height - 1, self.height), (self.width - 1, self.width)))
            self._table_is_whole = True
        return True

    @cached_property
    def _shrinks(self) -> list[int]:
        return self._file.use(lambda dataset: dataset.overviews(self._plan.numbers[0]))

    def _overview(self, shrink: float) -> Raster:
        # The margin lets a scene at 2.5 cm use its 4x overview for a model at 9.99 cm.
        fitting = [factor for factor in self._shrinks if factor <= shrink * 1.02]
        if not fitting:
            return self
        level = self._shrinks.index(max(fitting))
        if level not in self._overviews:
            self._overviews[level] = _Overview(self, GdalFile(self._file.path, self._file.name, level), self._plan)
        overview = self._overviews[level]
        return self if self._plan.masked and not overview.masked else overview

    def close(self) -> None:
        for overview in self._overviews.values():
            overview.file.close()
        self._file.close()


class _Overview(Raster):
    """A smaller copy that is stored with a scene, and covers the same ground."""

    def __init__(self, scene: Scene, file: GdalFile, plan: GdalBands) -> None:
        self._scene, self.file, self._plan = scene, file, plan
        self.dtype, self.band_names = plan.dtype, plan.names
        self.height, self.width = file.use(lambda dataset: dataset.shape)
        self.striped = file.use(_is_striped)
        self.masked = file.use(has_mask_band)

    def _read(self, window: Window) -> Tile:
        return self.file.use(lambda dataset: self._plan.read(dataset, window))

    def _is_unwritten(self, window: Window) -> bool:
        across, down = self._scene.width / self.width, self._scene.height / self.height
        x1, y1, x2, y2 = window.bounds
        covered = Window.from_bounds(int(x1 * across), int(y1 * down), math.ceil(x2 * across), math.ceil(y2 * down))
        return self._scene.is_empty(covered)


def _is_striped(dataset: rasterio.DatasetReader) -> bool:
    """Whether blocks span the whole width. A mosaic's own blocks are make-believe, so its first part speaks for it."""
    if dataset.driver == "VRT" and (parts := dataset.files[1:2]):
        with suppress(SkyspotError), closing(GdalFile(parts[0], "")) as part:  # Reading will report a broken part.
            return part.use(lambda opened: opened.block_shapes[0][1] >= opened.width)
    return dataset.block_shapes[0][1] >= dataset.width


def _has_block(dataset: rasterio.DatasetReader, column: int, row: int, number: int = 1) -> bool:
    return dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", bidx=number) is not None


def _is_sequential(dataset: rasterio.DatasetReader) -> bool:
    """Whether reading a window means decoding from the top of the file."""
    if dataset.driver != "GTiff":
        return dataset.driver in _SEQUENTIAL_DRIVERS
    lines, columns = dataset.block_shapes[0]
    if lines >= dataset.height and columns >= dataset.width:
        return lines * columns * dataset.count > CACHE_BYTES // 4
    # GDAL shows a tall image that is stored as one compressed strip as many lines, of which only the first has a place.
    return lines == 1 and _has_block(dataset, 0, 0) and not _has_block(dataset, 0, 1)


def _decode_whole(file: GdalFile, plan: GdalBands, orientation: Orientation) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        tile = file.use(lambda dataset: plan.read(dataset, Window(0, 0, dataset.width, dataset.height)))
    finally:
        file.close()
    return orientation.upright(tile.pixels), None if tile.valid is None else orientation.upright(tile.valid)
