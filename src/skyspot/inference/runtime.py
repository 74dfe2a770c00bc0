"""What scanning needs from a network, whichever engine runs it."""

from typing import Protocol, runtime_checkable

import numpy as np


class Runtime(Protocol):
    """A network that is ready to run. Safe to call from several threads."""

    streams: int
    """How many threads may usefully call at once."""

    def __call__(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run one tile.

        Args:
            levels: (H, W, bands), nominally 0 to 255, as a `View` gives them: uint8 for a model of 8-bit imagery, and
                otherwise float32. H and W are multiples of 32.

        Returns:
            Boxes (slots, 4) as x1, y1, x2, y2 in the tile's pixels, and scores (slots, classes), both float32 and
            the caller's to keep. Nothing is thresholded or suppressed. An oriented model's boxes are (slots, 5)
            rectangles, as `skyspot.geometry.polygons` defines them.
        """
        ...


@runtime_checkable
class DeviceRuntime(Runtime, Protocol):
    """One that may run on a GPU, which outruns a lone reader, and whose outputs are costly to fetch whole."""

    readers: int
    """How many more threads should read tiles."""

    def above(self, levels: np.ndarray, min_score: float) -> tuple[np.ndarray, np.ndarray]:
        """As a call, but only the slots that have a score of `min_score` or more, or a value that is not a number."""
        ...
