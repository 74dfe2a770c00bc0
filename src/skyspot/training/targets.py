"""What a batch of crops should teach, and which slots are to learn it."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from skyspot.nn.slots import RawOutput, Slots


@dataclass(frozen=True)
class Targets:
    boxes: Tensor  # (B, M, 4) x1, y1, x2, y2 in crop pixels
    labels: Tensor  # (B, M) class indices, -1 for padding
    background: Tensor  # (B, H, W) bool; False where a slot without an object takes no loss
    angles: Tensor | None = None  # (B, M) radians by which each oriented box is then turned about its centre
    visible: Tensor | None = None  # (B, M) the share of each object that shows; None if all are whole
    fixed_shapes: bool = False  # no tensor's size may follow from these values, as a CUDA graph requires

    def select(self, wanted: Tensor) -> tuple[Tensor, ...]:
        """Indices, along each axis of a mask, of the entries to work on: the wanted ones, or with fixed shapes all."""
        if not self.fixed_shapes:
            return wanted.nonzero(as_tuple=True)
        ranges = (torch.arange(length, device=wanted.device) for length in wanted.shape)
        return tuple(indices.flatten() for indices in torch.meshgrid(*ranges, indexing="ij"))

    def background_slots(self, slots: Slots) -> Tensor:
        """(B, slots) bool: `background` at the centre of each slot's cell."""
        x, y = slots.centres.long().unbind(1)
        return self.background[:, y, x]


class Matches(NamedTuple):
    """Pairs of a slot and the object that it answers for. Each field is (pairs,)."""

    images: Tensor
    slots: Tensor
    objects: Tensor  # along M of `Targets`
    real: Tensor  # False for a pair that only keeps the shapes fixed, and must count for nothing


def largest_by_slot(raw: RawOutput, matches: Matches, values: Tensor) -> Tensor:
    """(B, slots) the largest of the (pairs,) values of each slot's matches, and 0 at least."""
    batch, slots, _ = raw.classes.shape
    places = matches.images * slots + matches.slots
    return values.new_zeros(batch * slots).scatter_reduce(0, places, values * matches.real, "amax").view(batch, slots)


def matched_slots(raw: RawOutput, matches: Matches) -> Tensor:
    """(B, slots) bool."""
    return largest_by_slot(raw, matches, matches.real.float()) > 0


@cache
def constant(values: tuple[object, ...], device: torch.device) -> Tensor:
    """Sent to the device once, since a CUDA graph cannot send anything."""
    return torch.tensor(values, device=device)


def slot_indices(slots: Slots, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Find cells among the slots.

    Args:
        cells: (N, levels, K, 2) column and row on each level.

    Returns:
        (N, levels, K) the index of each cell's first slot, and whether the cell is on the map. One that is not gets
        the index of the nearest that is.
    """
    sides = constant(tuple((slots.width // s, slots.height // s) for s in slots.level_strides), cells.device)[:, None]
    starts = constant((0, *slots.level_counts[:-1]), cells.device).cumsum(0)[:, None]
    nearest = torch.minimum(cells.clamp(min=0), sides - 1)
    return starts + (nearest[..., 1] * sides[..., 0] + nearest[..., 0]) * slots.per_cell, (nearest == cells).all(-1)
