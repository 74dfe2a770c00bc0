"""What a network's outputs mean.

A slot is one place that can predict an object. Slots run by level (finest first), then row, column and anchor; an
anchor-free network has one for each cell.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from skyspot.spec.architecture import Architecture

ANCHOR_FREE_SIDE = 3  # the side of an untrained anchor-free box, in cells
LARGEST_LOG_SIDE = 6.0  # keeps exp() finite, far beyond any real box


@dataclass(frozen=True)
class Slots:
    """Where the slots lie for one size of input, in its pixels."""

    height: int
    width: int
    level_strides: tuple[int, ...]
    per_cell: int
    centres: Tensor  # (slots, 2) x, y of the cell's centre
    strides: Tensor  # (slots, 1)
    priors: Tensor  # (slots, 2) the width and height that an output of zero stands for

    @property
    def level_counts(self) -> list[int]:
        return [(self.height // stride) * (self.width // stride) * self.per_cell for stride in self.level_strides]

    @property
    def anchors(self) -> Tensor:
        """(levels, slots per cell, 2) the `priors` of one cell on each level."""
        return torch.stack([level[: self.per_cell] for level in self.priors.split(self.level_counts)])


@dataclass(frozen=True)
class RawOutput:
    """A network's outputs before decoding, in float32."""

    box_codes: Tensor  # (B, slots, 4)
    objectness: Tensor | None  # (B, slots) logits; None for an anchor-free network
    classes: Tensor  # (B, slots, classes) logits
    slots: Slots
    auxiliary: "RawOutput | None" = None  # from the auxiliary heads, in training
    turns: Tensor | None = None  # (B, slots, 3) from an oriented network; see `skyspot.nn.turning`

    def boxes(self) -> Tensor:
        """(B, slots, 4) x1, y1, x2, y2 in input pixels."""
        if self.objectness is None:
            # A centre and a size, not distances to four sides: a tiny object's nearest cell may lie outside it.
            offsets, scales = self.box_codes[..., :2], self.box_codes[..., 2:].clamp(max=LARGEST_LOG_SIDE).exp()
        else:
            doubled = 2 * self.box_codes.sigmoid()
            offsets, scales = doubled[..., :2] - 1, doubled[..., 2:].square()
        centres, halves = self.slots.centres + offsets * self.slots.strides, scales * (self.slots.priors / 2)
        return torch.cat([centres - halves, centres + halves], -1)

    def scores(self) -> Tensor:
        """(B, slots, classes) from 0 to 1."""
        if self.objectness is None:
            return self.classes.sigmoid()
        objectness = self.objectness[..., None].sigmoid()
        return objectness if self.classes.shape[-1] == 1 else objectness * self.classes.sigmoid()


def level_priors(architecture: Architecture) -> Tensor:
    """(levels, slots per cell, 2) width and height in pixels."""
    if architecture.anchored:
        return torch.tensor(architecture.anchors_px, dtype=torch.float32).reshape(len(architecture.strides_px), -1, 2)
    return torch.tensor([[[float(ANCHOR_FREE_SIDE * stride)] * 2] for stride in architecture.strides_px])


def lay_out_slots(height: int, width: int, level_strides: tuple[int, ...], priors: Tensor) -> Slots:
    """`priors` is as `level_priors` gives it. Made of tensor operations, so that an export takes any input size."""
    per_cell = priors.shape[1]
    centres, strides, sizes = [], [], []
    for stride, anchors in zip(level_strides, priors, strict=True):
        rows, columns = height // stride, width // stride
        y, x = ((torch.arange(count, device=priors.device).float() + 0.5) * stride for count in (rows, columns))
        shape = (rows, columns, per_cell)
        centres.append(torch.stack([x[None, :, None].expand(shape), y[:, None, None].expand(shape)], 3).reshape(-1, 2))
        strides.append(torch.full_like(centres[-1][:, :1], stride))
        sizes.append(anchors.expand(*shape, 2).reshape(-1, 2))
    return Slots(height, width, level_strides, per_cell, torch.cat(centres), torch.cat(strides), torch.cat(sizes))
