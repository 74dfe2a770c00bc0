"""Which bands of a GDAL data set are data, and how to read them along with their validity."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags

from skyspot.imagery.bands import ALPHA, GREY, RGB, band_name, choose_bands, is_transparency
from skyspot.imagery.raster import Tile
from skyspot.imagery.validity import all_of, finite, is_also_a_value, not_nodata
from skyspot.imagery.windows import Window

log = logging.getLogger(__name__)

_TRUSTED_ALPHA = {"PNG", "WEBP", "GIF", "BMP", "GPKG", "MBTiles"}


@dataclass(frozen=True, eq=False)
class GdalBands:
    """A plan for reading a data set or its overviews. Band numbers count from 1, as in GDAL."""

    names: tuple[str, ...]
    dtype: np.dtype
    numbers: list[int]
    nodata: float | None
    masked: bool  # by a mask band, in the file or beside it
    alpha: int | None = None
    unread: Sequence[int] = ()  # data bands that were not chosen
    palette: np.ndarray | None = None  # (entries, chosen colours and then alpha)

    def read(self, dataset: rasterio.DatasetReader, window: Window, rgb: np.ndarray | None = None) -> Tile:
        """`rgb` is the window's three bands, if they are decoded already."""
        x1, y1, x2, y2 = window.bounds
        ranges = (y1, y2), (x1, x2)
        pixels = _interleaved(dataset, self.numbers, window) if rgb is None else rgb
        masks = [finite(pixels)]
        if self.nodata is not None:
            has_data = not_nodata(pixels, self.nodata)
            if self.unread and is_also_a_value(self.nodata, pixels.dtype) and not has_data.all():
                has_data |= not_nodata(_interleaved(dataset, self.unread, window), self.nodata)
            masks.append(has_data)
        if self.masked:
            masks.append(dataset.read_masks(self.numbers[0], window=ranges) > 0)
        if self.alpha is not None:
            masks.append(dataset.read(self.alpha, window=ranges) > 0)
        if self.palette is not None:
            masks.append(self.palette[:, -1].take(pixels[..., 0], mode="clip") > 0)
            pixels = self.palette[:, :-1].take(pixels[..., 0], axis=0, mode="clip")
        return Tile(pixels, all_of(*masks), window)


def plan_bands(dataset: rasterio.DatasetReader, name: str, bands: Sequence[int] | None) -> GdalBands:
    masked = has_mask_band(dataset)
    nodata = None if dataset.nodata is None or math.isnan(dataset.nodata) else float(dataset.nodata)
    colours = dataset.colorinterp
    if colours == (ColorInterp.palette,):
        entries = dataset.colormap(1)
        table = np.array([entries[index] for index in range(len(entries))], np.uint8)
        names = GREY if bands is None and (table[:, :3] == table[:, :1]).all() else RGB
        chosen = choose_bands(name, len(names), None, bands)
        palette = table[:, [*chosen, 3]]
        return GdalBands(tuple(names[index] for index in chosen), palette.dtype, [1], nodata, masked, palette=palette)

    alpha = _find_alpha(dataset, name, bands)
    chosen = choose_bands(name, dataset.count, alpha, bands)
    data_count = dataset.count - (alpha is not None)
    return GdalBands(
        names=tuple(band_name(dataset.descriptions[i] or colours[i].name, i + 1, data_count) for i in chosen),
        dtype=_common_type([dataset.dtypes[index] for index in chosen]),
        numbers=[index + 1 for index in chosen],
        nodata=nodata,
        masked=masked,
        alpha=None if alpha is None else alpha + 1,
        unread=[index + 1 for index in range(dataset.count) if index != alpha and index not in chosen],
    )


def has_mask_band(dataset: rasterio.DatasetReader) -> bool:
    return not {MaskFlags.all_valid, MaskFlags.nodata, MaskFlags.alpha} & set(dataset.mask_flag_enums[0])


def _find_alpha(dataset: rasterio.DatasetReader, name: str, bands: Sequence[int] | None) -> int | None:
    """The index, from 0, of the band that is both tagged as alpha and filled like it."""
    if ColorInterp.alpha not in dataset.colorinterp or dataset.count == 1:
        return None
    index = dataset.colorinterp.index(ColorInterp.alpha)
    if index + 1 in (bands or ()):
        return None
    description = (dataset.descriptions[index] or "").lower()
    if dataset.driver in _TRUSTED_ALPHA or description == ALPHA:
        return index
    if band_name(description, index + 1, dataset.count) != "nir":
        shown = _glance(dataset, index + 1)
        # A band of zeros is alpha over a blank fill, but over a picture it is only dark.
        if is_transparency(shown) if shown.size else len(np.unique(_glance(dataset, 1))) <= 1:
            return index
    if bands is None:
        log.info("%s: band %d is tagged as alpha but holds imagery, so it is read as data.", name, index + 1)
    return None


def _glance(dataset: rasterio.DatasetReader, number: int) -> np.ndarray:
    """The values above 0 of one band, from patches spread over the image, middle first, until there are enough."""
    side, enough = 256, 100_000
    xs = np.unique(np.linspace(0, max(dataset.width - side, 0), min(9, dataset.width // side + 2)).astype(int))
    ys = np.unique(np.linspace(0, max(dataset.height - side, 0), min(9, dataset.height // side + 2)).astype(int))
    seen: list[np.ndarray] = []
    for y in np.roll(ys, -(len(ys) // 2)):
        for x in np.roll(xs, -(len(xs) // 2)):
            patch = dataset.read(number, window=((y, min(y + side, dataset.height)), (x, min(x + side, dataset.width))))
            seen.append(patch[patch > 0])
            if sum(map(len, seen)) >= enough:
                return np.concatenate(seen)
    return np.concatenate(seen)


def _common_type(types: Sequence[str]) -> np.dtype:
    return np.result_type(*("complex64" if name == "complex_int16" else name for name in types))


def _interleaved(dataset: rasterio.DatasetReader, numbers: Sequence[int], window: Window) -> np.ndarray:
    """(H, W, bands), which GDAL fills in place."""
    x1, y1, x2, y2 = window.bounds
    ranges = (y1, y2), (x1, x2)
    types = [dataset.dtypes[number - 1] for number in numbers]
    pixels = np.empty((window.height, window.width, len(numbers)), _common_type(types))
    if len(set(types)) == 1:
        dataset.read(numbers, window=ranges, out=pixels.transpose(2, 0, 1))
    else:
        for index, number in enumerate(numbers):
            pixels[..., index] = dataset.read(number, window=ranges)
    return pixels
