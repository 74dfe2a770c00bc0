"""What a batch of crops should teach, and which slots are to learn it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from skyspot.nn.slots import Slots


@dataclass(frozen=True)
class Targets:
    boxes: Tensor  # (B, M, 4) x1, y1, x2, y2 in crop pixels
    labels: Tensor  # (B, M) class indices, -1 for padding
    background: Tensor  # (B, H, W) bool; False where a slot without an object takes no loss
    angles: Tensor | None = None  # (B, M) radians by which each oriented box is then turned about its centre
    visible: Tensor | None = None  # (B, M) the share of each object that shows; None if all are whole

    def background_slots(self, slots: Slots) -> Tensor:
        """(B, slots) bool: `background` at the centre of each slot's cell."""
        x, y = slots.centres.long().unbind(1)
        return self.background[:, y, x]


class Matches(NamedTuple):
    """Pairs of a slot and the object that it answers for. Each field is (pairs,) indices."""

    images: Tensor
    slots: Tensor
    objects: Tensor  # along M of `Targets`


def slot_indices(slots: Slots, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Find cells among the slots.

    Args:
        cells: (N, levels, K, 2) column and row on each level.

    Returns:
        (N, levels, K) the index of each cell's first slot, and whether the cell is on the map. One that is not gets
        the index of the nearest that is.
    """
    sides = cells.new_tensor([[[slots.width // s, slots.height // s]] for s in slots.level_strides])
    starts = cells.new_tensor([0, *slots.level_counts[:-1]]).cumsum(0)[:, None]
    nearest = torch.minimum(cells.clamp(min=0), sides - 1)
    return starts + (nearest[..., 1] * sides[..., 0] + nearest[..., 0]) * slots.per_cell, (nearest == cells).all(-1)
