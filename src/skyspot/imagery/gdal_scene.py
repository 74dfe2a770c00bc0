"""Scenes that GDAL reads: by window where the format allows, through overviews where they exist."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import rasterio

from skyspot.errors import SkyspotError
from skyspot.imagery.gdal_bands import GdalBands, plan_bands
from skyspot.imagery.gdal_file import CACHE_BYTES, GdalFile
from skyspot.imagery.gdal_header import read_georeference, read_orientation, turned
from skyspot.imagery.orientation import Orientation
from skyspot.imagery.raster import Raster, Tile
from skyspot.imagery.scene import Scene, SceneHeader, WholeScene, refuse_too_large
from skyspot.imagery.windows import Window

_SEQUENTIAL_DRIVERS = {"JPEG", "PNG", "GIF", "BIGGIF", "WEBP"}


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
        # A mosaic does not tell how its parts are laid out, and reading by lines is never much worse than by tiles.
        self.striped = self._block_width >= self.width or dataset.driver == "VRT"
        self._shrinks = dataset.overviews(plan.numbers[0])
        self._overviews: dict[int, GdalScene] = {}
        # Over a network, a table of blocks that failed to arrive would look like a table of unwritten blocks.
        self._may_be_sparse = dataset.driver == "GTiff" and not file.remote and not plan.masked
        self._table_is_whole = False
        self._last_lookup: tuple[tuple[range, range] | None, bool] = None, False

    def _read(self, window: Window) -> Tile:
        return self._file.use(lambda dataset: self._plan.read(dataset, window))

    def _is_unwritten(self, window: Window) -> bool:
        if not self._may_be_sparse:
            return False
        x1, y1, x2, y2 = window.bounds
        columns = range(x1 // self._block_width, (x2 - 1) // self._block_width + 1)
        rows = range(y1 // self._block_height, (y2 - 1) // self._block_height + 1)
        # In a striped file, all the windows of a row ask the same question.
        blocks, unwritten = self._last_lookup
        if blocks != (columns, rows):
            unwritten = self._file.use(lambda dataset: self._lacks_blocks(dataset, columns, rows))
            self._last_lookup = (columns, rows), unwritten
        return unwritten

    def _lacks_blocks(self, dataset: rasterio.DatasetReader, columns: range, rows: range) -> bool:
        numbers = dataset.indexes if dataset.interleaving == rasterio.enums.Interleaving.band else (1,)
        if any(_has_block(dataset, column, row, number) for number, row, column in product(numbers, rows, columns)):
            return False
        if not self._table_is_whole:  # A file cut short within its table of blocks fails here, as it should.
            dataset.read(dataset.count, window=((self.height - 1, self.height), (self.width - 1, self.width)))
            self._table_is_whole = True
        return True

    def _overview(self, shrink: float) -> Raster:
        # The margin lets a scene at 2.5 cm use its 4x overview for a model at 9.99 cm.
        fitting = [factor for factor in self._shrinks if factor <= shrink * 1.02]
        if not fitting:
            return self
        level = self._shrinks.index(max(fitting))
        if level not in self._overviews:
            file = GdalFile(self._file.path, self._file.name, level)
            self._overviews[level] = file.use(
                lambda dataset: GdalScene(
                    file, dataset, SceneHeader(file.name, dataset.width, dataset.height), self._plan
                )
            )
        return self._overviews[level]

    def close(self) -> None:
        for overview in self._overviews.values():
            overview.close()
        self._file.close()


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
