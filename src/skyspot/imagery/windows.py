"""Rectangles of pixels, and grids of them. Arithmetic only: nothing here needs an open file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from skyspot.errors import SkyspotError


@dataclass(frozen=True)
class Window:
    """A rectangle of whole pixels, whose top-left pixel is (x, y)."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_bounds(cls, x1: int, y1: int, x2: int, y2: int) -> "Window":
        return cls(x1, y1, x2 - x1, y2 - y1)

    @classmethod
    def around(cls, windows: Sequence["Window"]) -> "Window":
        """The smallest window that holds all of `windows`."""
        x1, y1, x2, y2 = zip(*(window.bounds for window in windows), strict=True)
        return cls.from_bounds(min(x1), min(y1), max(x2), max(y2))

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """x1, y1, x2, y2: the outer edges."""
        return self.x, self.y, self.x + self.width, self.y + self.height

    def intersection(self, other: "Window") -> "Window | None":
        x1, y1 = max(self.x, other.x), max(self.y, other.y)
        x2, y2 = min(self.x + self.width, other.x + other.width), min(self.y + self.height, other.y + other.height)
        return Window.from_bounds(x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None

    def slices_in(self, outer: "Window") -> tuple[slice, slice]:
        """The rows and columns that this window takes in an array of `outer`'s pixels."""
        x, y = self.x - outer.x, self.y - outer.y
        return slice(y, y + self.height), slice(x, x + self.width)

    def split(self, width: int, height: int) -> Iterator["Window"]:
        """Pieces of at most this size that do not overlap, in reading order."""
        x1, y1, x2, y2 = self.bounds
        for y in range(y1, y2, height):
            for x in range(x1, x2, width):
                yield Window(x, y, min(width, x2 - x), min(height, y2 - y))


@dataclass(frozen=True)
class TileGrid:
    """Equal tiles that cover a raster. `xs` and `ys` are their origins."""

    xs: tuple[int, ...]
    ys: tuple[int, ...]
    tile_width: int
    tile_height: int

    def rows(self) -> list[list[Window]]:
        return [[Window(x, y, self.tile_width, self.tile_height) for x in self.xs] for y in self.ys]


def check_grid(tile_px: int, overlap_px: int) -> None:
    if tile_px < 1:
        raise SkyspotError(f"The tile size is {tile_px} px. Give a size of 1 px or more.")
    if not 0 <= overlap_px < tile_px:
        raise SkyspotError(
            f"Tiles of {tile_px} px cannot overlap by {overlap_px} px. "
            f"Give an overlap from 0 to {tile_px - 1} px, or larger tiles."
        )


def tile_grid(width: int, height: int, tile_px: int, overlap_px: int) -> TileGrid:
    """Lay tiles as DOTA does: at a fixed step, with the last one moved back to end on the raster's edge.

    Along a side shorter than `tile_px` there is one tile, as long as that side.
    """
    check_grid(tile_px, overlap_px)

    def origins(length: int) -> tuple[int, ...]:
        last = max(length - tile_px, 0)
        return (*range(0, last, tile_px - overlap_px), last)

    return TileGrid(origins(width), origins(height), min(tile_px, width), min(tile_px, height))
