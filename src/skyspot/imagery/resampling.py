"""Resampling in which a pixel's value depends on its place alone, never on the window that it was read in.

Shrinking first averages blocks of a whole number of pixels, on a grid fixed to the raster. What is left, less than a
halving, and any enlarging, is bilinear. Invalid pixels never bleed into valid ones.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np

from skyspot.imagery.raster import Canvas, Raster, Tile
from skyspot.imagery.windows import Window

Pair = tuple[float, float]


class Resampled(Raster):
    """`source` on another grid, as uint8 if it is uint8 and otherwise as float32.

    The outer corner of pixel (x, y) lies at `origin + (x, y) * step` in the source's pixels.
    """

    def __init__(self, source: Raster, size: tuple[int, int], step: Pair, origin: Pair = (0.0, 0.0)) -> None:
        self.width, self.height = size
        self.dtype = _filter_type(source.dtype)
        self.band_names, self.striped = source.band_names, source.striped
        block = max(1, int(step[0] + 1e-9)), max(1, int(step[1] + 1e-9))
        self._source = source if block == (1, 1) else _Averaged(source, block)
        self._step = step[0] / block[0], step[1] / block[1]
        self._origin = origin[0] / block[0], origin[1] / block[1]

    def _is_unwritten(self, window: Window) -> bool:
        return self._source.is_empty(self._support(window))

    def _read(self, window: Window) -> Tile:
        if self._step == (1, 1) and self._origin == (0, 0):
            return as_type(self._source.read(window), self.dtype)
        tile = self._source.read(self._support(window))
        x, y = self._locate(window.x, window.y)
        matrix = np.array([[self._step[0], 0, x - tile.window.x], [0, self._step[1], y - tile.window.y]])
        size, flags = (window.width, window.height), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return _filtered(
            tile,
            window,
            lambda image: cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE),
        )

    def _locate(self, x: int, y: int) -> Pair:
        """Where a pixel's centre lies in the source, in OpenCV's frame, which puts centres at whole numbers."""
        return self._origin[0] + (x + 0.5) * self._step[0] - 0.5, self._origin[1] + (y + 0.5) * self._step[1] - 0.5

    def _support(self, window: Window) -> Window:
        """The source pixels that a window's values depend on."""
        x1, y1, x2, y2 = window.bounds
        (left, top), (right, bottom) = self._locate(x1, y1), self._locate(x2 - 1, y2 - 1)
        support = Window.from_bounds(math.floor(left), math.floor(top), math.floor(right) + 2, math.floor(bottom) + 2)
        return support.intersection(self._source.extent) or support


class _Averaged(Raster):
    """`source` with each block of pixels (x, y) averaged into one, read piece by piece to bound the memory."""

    def __init__(self, source: Raster, block: tuple[int, int]) -> None:
        self.width, self.height = math.ceil(source.width / block[0]), math.ceil(source.height / block[1])
        self.dtype = _filter_type(source.dtype)
        self.band_names = source.band_names
        self._source, self._block = source, block

    def _support(self, window: Window) -> Window:
        x1, y1, x2, y2 = window.bounds
        across, down = self._block
        return Window.from_bounds(
            x1 * across, y1 * down, min(x2 * across, self._source.width), min(y2 * down, self._source.height)
        )

    def _is_unwritten(self, window: Window) -> bool:
        return self._source.is_empty(self._support(window))

    def _read(self, window: Window) -> Tile:
        canvas = Canvas(window, len(self.band_names), self.dtype)
        for piece in self._source.pieces(self._support(window), self._block):
            if not self._source.is_empty(piece):
                canvas.paste(self._average(self._source.read(piece)))
        return canvas.finish()

    def _average(self, tile: Tile) -> Tile:
        (across, down), piece = self._block, tile.window
        size = math.ceil(piece.width / across), math.ceil(piece.height / down)
        right, below = -piece.width % across, -piece.height % down

        def average(image: np.ndarray) -> np.ndarray:
            if right or below:
                image = cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_REPLICATE)
            return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

        return _filtered(tile, Window(piece.x // across, piece.y // down, *size), average)


def as_type(tile: Tile, dtype: np.dtype) -> Tile:
    """A tile's values in another type that can hold them, rounded if that is an integer type."""
    if tile.pixels.dtype == dtype:
        return tile
    return replace(tile, pixels=(tile.pixels if dtype.kind == "f" else np.rint(tile.pixels)).astype(dtype))


def shrink(levels: np.ndarray, width: int, height: int) -> np.ndarray:
    """One (H, W, bands) array, averaged down to that size."""
    return _on_all_bands(lambda image: cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA), levels)


def _on_all_bands(apply: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] in (1, 3, 4):  # OpenCV's exact, vectorised paths are for these
        return np.atleast_3d(apply(pixels))
    return np.dstack([apply(pixels[..., band]) for band in range(pixels.shape[2])])


def _filter_type(dtype: np.dtype) -> np.dtype:
    return dtype if dtype == np.uint8 else np.dtype(np.float32)


def _filtered(tile: Tile, window: Window, apply: Callable[[np.ndarray], np.ndarray]) -> Tile:
    """Apply a linear filter to the valid pixels alone. A result is valid if they carry half of its weight."""
    bands, dtype = tile.pixels.shape[2], _filter_type(tile.pixels.dtype)
    if tile.is_empty:
        return Canvas(window, bands, dtype).finish()
    if tile.valid is not None:
        tile.pixels[~tile.valid] = 0
    pixels = _on_all_bands(apply, tile.pixels.astype(dtype, copy=False))
    if tile.valid is None:
        return Tile(pixels, None, window)

    weight = apply(tile.valid.astype(np.float32))
    valid = weight > 0.499  # just under a half, so that rounding does not decide the common tie
    rim = np.nonzero(valid & (weight < 1))
    restored = pixels[rim] / weight[rim][:, None]
    pixels[rim] = np.rint(restored).clip(0, 255) if dtype == np.uint8 else restored
    return Tile(pixels, valid, window)
