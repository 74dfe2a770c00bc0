"""EXIF orientation: how to turn stored pixels so that they stand as the camera was held."""

from dataclasses import dataclass

import numpy as np

EXIF_ORIENTATION = 0x0112


@dataclass(frozen=True)
class Orientation:
    """An EXIF orientation code. 1, and anything outside 1 to 8, leaves the image as stored."""

    code: object = 1

    @property
    def turns(self) -> bool:
        return self.code in (2, 3, 4, 5, 6, 7, 8)

    def size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self._transposes else (width, height)

    def upright(self, stored: np.ndarray) -> np.ndarray:
        """A view of an (H, W, ...) array, turned upright."""
        across, down = self._directions
        flipped = stored[::down, ::across]
        return flipped.swapaxes(0, 1) if self._transposes else flipped

    def to_stored(self, width: int, height: int) -> tuple[int, ...]:
        """The six affine coefficients from upright pixels to those of a stored image of this size."""
        across, down = self._directions
        x, y = ((0, across), (down, 0)) if self._transposes else ((across, 0), (0, down))
        return *x, width * (across < 0), *y, height * (down < 0)

    @property
    def _transposes(self) -> bool:
        return self.code in (5, 6, 7, 8)

    @property
    def _directions(self) -> tuple[int, int]:
        return -1 if self.code in (2, 3, 7, 8) else 1, -1 if self.code in (3, 4, 6, 7) else 1
