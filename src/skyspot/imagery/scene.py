"""One image, whatever holds it: a file, a URL or memory."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.imagery.georeference import Georeference
from skyspot.imagery.raster import Raster, Tile
from skyspot.imagery.resampling import Resampled, as_type
from skyspot.imagery.windows import Window

MAX_WHOLE_PIXELS = 1_000_000_000
"""The largest image in a format that cannot be read by window, such as JPEG or PNG."""


@dataclass(frozen=True)
class SceneHeader:
    """What is known of a scene without its pixels."""

    name: str  # never holds a URL's signature
    width: int
    height: int
    georeference: Georeference | None = None
    pixel_size_m: tuple[float, float] | None = None  # x, y: measured from the georeference, or given by the user


class Scene(Raster):
    """An image's values as stored, with palettes expanded, alpha turned into validity and EXIF orientation applied."""

    bands_chosen: bool = False
    """Whether the user picked the bands, whose order then counts for more than their names."""

    def __init__(self, header: SceneHeader, dtype: np.dtype, band_names: tuple[str, ...]) -> None:
        if dtype.kind not in "uif":
            remedy = "Give their amplitude instead." if dtype.kind == "c" else "Give integers or floats."
            raise SkyspotError(f"{header.name} holds {dtype} samples, which are not brightness values. {remedy}")
        self.header, self.dtype, self.band_names = header, dtype, band_names
        self.width, self.height = header.width, header.height

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Tile:
        """Read a window, or everything; resampled to `size` (width, height) if that is given."""
        window = window or self.extent
        if size is None or size == (window.width, window.height):
            return super().read(window)
        tile = as_type(self.resampled(window, size).read(), self.dtype)
        return Tile(tile.pixels, tile.valid, window)

    def resampled(self, window: Window, size: tuple[int, int]) -> Raster:
        """A window of the scene as a raster of `size` (width, height), drawn from an overview where one will do."""
        step_x, step_y = window.width / size[0], window.height / size[1]
        level = self._overview(min(step_x, step_y))
        across, down = level.width / self.width, level.height / self.height
        return Resampled(level, size, (step_x * across, step_y * down), (window.x * across, window.y * down))

    def _overview(self, shrink: float) -> Raster:
        """The smallest stored copy of the scene that is at most `shrink` times smaller."""
        return self

    def close(self) -> None:
        """Let go of files and memory."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class WholeScene(Scene):
    """A scene that is decoded all at once, when it is first read. `decode` gives pixels and validity."""

    def __init__(
        self,
        header: SceneHeader,
        dtype: np.dtype,
        band_names: tuple[str, ...],
        decode: Callable[[], tuple[np.ndarray, np.ndarray | None]],
    ) -> None:
        super().__init__(header, dtype, band_names)
        self._decode = decode
        self._decoded: tuple[np.ndarray, np.ndarray | None] | None = None
        self._lock = threading.Lock()

    def _read(self, window: Window) -> Tile:
        with self._lock:
            pixels, valid = self._decoded = self._decoded or self._decode()
        part = window.slices_in(self.extent)
        return Tile(
            np.array(pixels[part], self.dtype, order="C"), None if valid is None else valid[part].copy(), window
        )

    def close(self) -> None:
        self._decoded = None


def refuse_too_large(name: str, width: int, height: int) -> None:
    """Stop before decoding a file that must be held in memory whole."""
    if width * height > MAX_WHOLE_PIXELS:
        raise SkyspotError(
            f"{name} has {width:,} x {height:,} pixels and cannot be read by window; the limit for such a file is "
            f"{MAX_WHOLE_PIXELS:,}. Convert it to a tiled GeoTIFF, which has none: gdal_translate -of COG IN OUT.tif"
        )
