"""What scenes and views share: reading any window, and reading a row of windows in the file's own order."""

import math
import tempfile
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, tee
from typing import IO

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.imagery.windows import Window

PIECE_PX = 1024
"""Long reads go in pieces of about this many pixels squared."""

ROW_BYTES = 16 * 2**20
"""A row of a striped file that is larger than this waits in a temporary file, so memory does not follow the width."""


@dataclass(frozen=True, eq=False)
class Tile:
    """The pixels of one window. The arrays are the caller's own."""

    pixels: np.ndarray  # (H, W, bands), C-contiguous
    valid: np.ndarray | None  # (H, W) bool; None when every pixel is valid
    window: Window

    def __post_init__(self) -> None:
        if self.valid is not None and self.valid.all():
            object.__setattr__(self, "valid", None)

    @property
    def is_empty(self) -> bool:
        return self.valid is not None and not self.valid.any()


class Canvas:
    """A tile in the making. What is never pasted stays invalid and 0, and takes no memory."""

    def __init__(self, window: Window, bands: int, dtype: np.dtype) -> None:
        self.window = window
        self._pixels = np.zeros((window.height, window.width, bands), dtype)
        # Masks wait as pieces, since most tiles turn out to need none.
        self._masks: list[tuple[Window, np.ndarray | None]] = []

    def paste(self, piece: Tile) -> None:
        """Copy in the part of `piece` that falls on the canvas. Pieces must not overlap."""
        shared = self.window.intersection(piece.window)
        if shared is None:
            return
        part = shared.slices_in(piece.window)
        self._pixels[shared.slices_in(self.window)] = piece.pixels[part]
        if piece.valid is None or piece.valid[part].all():
            self._masks.append((shared, None))
        elif piece.valid[part].any():
            self._masks.append((shared, piece.valid[part].copy()))

    def finish(self) -> Tile:
        valid = np.zeros(self._pixels.shape[:2], bool)
        for window, mask in self._masks:
            valid[window.slices_in(self.window)] = True if mask is None else mask
        return Tile(self._pixels, valid, self.window)


class Raster(ABC):
    """Pixels that can be read by window, from any thread."""

    width: int
    height: int
    dtype: np.dtype
    band_names: tuple[str, ...]
    striped: bool = False
    """Whether reading any part of a line costs as much as reading all of it."""

    @property
    def extent(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @abstractmethod
    def _read(self, window: Window) -> Tile:
        """Read a window that lies inside the raster."""

    def _is_unwritten(self, window: Window) -> bool:
        """Whether the file stores nothing for this window, which lies inside the raster."""
        return False

    def is_empty(self, window: Window) -> bool:
        """Whether the window is known, without decoding it, to hold no valid pixel. False promises nothing."""
        inside = window.intersection(self.extent)
        return inside is None or self._is_unwritten(inside)

    def read(self, window: Window | None = None) -> Tile:
        """Read a window, or everything. What lies outside the raster is invalid."""
        window = window or self.extent
        inside = window.intersection(self.extent)
        if inside is None or self._is_unwritten(inside):
            return self._canvas(window).finish()
        if inside == window:
            return self._read(window)
        canvas = self._canvas(window)
        canvas.paste(self._read(inside))
        return canvas.finish()

    def read_row(self, windows: Sequence[Window]) -> Iterator[Tile]:
        """Read one row of a grid, in order, in the cheapest way for the file's layout."""
        if not self.striped or len(windows) < 2:
            yield from map(self.read, windows)
            return
        try:
            with tempfile.SpooledTemporaryFile(ROW_BYTES) as spool:
                yield from self._read_by_lines(windows, spool)
        except OSError as error:
            raise SkyspotError(
                f"A row of imagery could not be kept in {tempfile.gettempdir()}: {error.strerror or error}. "
                "Free some space there, or name another folder in TMPDIR."
            ) from error

    def read_rows(self, rows: Iterable[Sequence[Window]], threads: int) -> Iterator[Iterator[Tile]]:
        """`read_row` for each, with that many threads reading ahead where the layout allows. Use up each in turn."""
        if not threads or self.striped:
            yield from map(self.read_row, rows)
            return
        from skyspot.imagery.gdal_file import for_another_thread  # a photograph needs no rasterio

        rows, coming = tee(rows)
        pool = ThreadPoolExecutor(threads, "skyspot-read")
        reads = (pool.submit(for_another_thread(partial(self.read, one))) for one in chain.from_iterable(coming))
        ahead = deque(islice(reads, threads))

        def next_tile() -> Tile:
            tile = ahead.popleft().result()
            ahead.extend(islice(reads, 1))
            return tile

        try:
            for row in rows:
                yield (next_tile() for _ in row)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a server that has stalled

    def pieces(self, window: Window, multiple: tuple[int, int] = (1, 1)) -> Iterator[Window]:
        """Split a window into pieces that are cheap to read, whose sides are multiples of `multiple` (x, y)."""
        width = window.width if self.striped else PIECE_PX
        height = max(1, PIECE_PX**2 // width)
        return window.split(width + -width % multiple[0], height + -height % multiple[1])

    def _read_by_lines(self, windows: Sequence[Window], spool: IO[bytes]) -> Iterator[Tile]:
        """Decode each line once and deal it out to the windows, then put the windows together one by one."""
        dealt: list[list[tuple[Window, int, bool]]] = [[] for _ in windows]  # part, offset, whether a mask follows
        for piece in self.pieces(Window.around(windows)):
            if self.is_empty(piece):
                continue
            lines = self.read(piece)
            for window, parts in zip(windows, dealt, strict=True):
                if part := window.intersection(piece):
                    parts.append((part, spool.tell(), lines.valid is not None))
                    spool.write(np.ascontiguousarray(lines.pixels[part.slices_in(piece)]).data)
                    if lines.valid is not None:
                        spool.write(np.ascontiguousarray(lines.valid[part.slices_in(piece)]).data)

        def load(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
            return np.frombuffer(spool.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)

        for window, parts in zip(windows, dealt, strict=True):
            canvas = self._canvas(window)
            for part, offset, masked in parts:
                spool.seek(offset)
                pixels = load((part.height, part.width, len(self.band_names)), self.dtype)
                canvas.paste(Tile(pixels, load(pixels.shape[:2], np.dtype(bool)) if masked else None, part))
            yield canvas.finish()

    def _canvas(self, window: Window) -> Canvas:
        return Canvas(window, len(self.band_names), self.dtype)
