"""Multi-scale testing: look at each tile at several sizes, and mirrored."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections, boxes_around
from skyspot.imagery.resampling import shrink

SCALE_RANGE = (0.25, 4.0)


@dataclass(frozen=True)
class Passes:
    """The ways in which each tile is looked at.

    Attributes:
        scales: Multiples of the model's working scale. The scene is read at the largest, and tiles shrink from there.
        flips: Mirror each size too.
    """

    scales: tuple[float, ...] = (1.0,)
    flips: bool = False

    def __post_init__(self) -> None:
        least, most = SCALE_RANGE
        if not self.scales or not all(least <= scale <= most for scale in self.scales):
            raise SkyspotError(
                f"--scales is {self.spelt or 'empty'}. Give factors from {least:g} to {most:g}, such as 0.5,1,1.5."
            )

    @property
    def spelt(self) -> str:
        return ",".join(f"{scale:g}" for scale in sorted(set(self.scales)))

    @property
    def largest(self) -> float:
        return max(self.scales)

    def look(self, levels: np.ndarray, predict: Callable[[np.ndarray], Detections], any_way_up: bool) -> Detections:
        """All that `predict` sees in any pass over one (H, W, bands) tile, in the tile's pixels."""
        size = np.array(levels.shape[1::-1])
        steps_x = (1, -1) if self.flips else (1,)
        steps_y = steps_x if any_way_up else (1,)
        parts = []
        for scale in sorted(set(self.scales)):
            shrunk = np.maximum(np.rint(size * scale / self.largest), 1).astype(int)
            pixels = levels if scale == self.largest else shrink(levels, *shrunk.tolist())
            for steps in map(np.array, product(steps_x, steps_y)):
                found = predict(np.ascontiguousarray(pixels[:: steps[1], :: steps[0]]))
                outlines = found.outlines * (steps * size / shrunk) + size * (steps < 0)
                if steps.prod() < 0:
                    outlines = outlines[:, ::-1]  # clockwise again
                corners = None if found.corners is None else outlines
                parts.append(found.replace(boxes=boxes_around(outlines), corners=corners))
        return Detections.concatenate(parts)


ONE_PASS = Passes()
