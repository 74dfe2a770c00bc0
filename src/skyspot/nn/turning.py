"""What an oriented network's outputs mean.

A regressed angle must jump somewhere, and a network cannot learn a jump. So no output is an angle. Beside its upright
box, each slot gives three *turn codes*, which vary smoothly as a rectangle at angle θ goes round:

- Its *stretch* is the vector ½·ln(length / width)·(cos 2θ, sin 2θ). The upright box's own ½·ln(width / height) is the
  first part, and the first turn code is the second.
- A square has no stretch, so the other two codes are its *facing*, (cos 4θ, sin 4θ).

With all three at zero, the rectangle is the upright box.
"""

import math

import torch
from torch import Tensor

TURN_FIELDS = 3
STRETCH_VOTE = 8.0  # against the facing's: they count about equally for an object twice as long as it is wide
SMALLEST_SIDE_PX = 1e-3


def sides_along(boxes: Tensor, turns: Tensor, angles: Tensor) -> tuple[Tensor, Tensor]:
    """Measure predictions on axes that are turned by `angles` (...). `boxes` are (..., 4), and `turns` (..., 3).

    Returns:
        (..., 2) the sides along and across, and (...) the stretch that those axes leave unexplained.
    """
    log_side, upright = _log_side_and_stretch(boxes)
    cos, sin = (2 * angles).cos(), (2 * angles).sin()
    along, askew = upright * cos + turns[..., 0] * sin, turns[..., 0] * cos - upright * sin
    return torch.stack([log_side + along, log_side - along], -1).exp(), askew


def facing(angles: Tensor) -> Tensor:
    """(..., 2) what the last two turn codes should be."""
    return torch.stack([(4 * angles).cos(), (4 * angles).sin()], -1)


def rectangles(boxes: Tensor, turns: Tensor) -> Tensor:
    """(..., 5) rectangles, in the convention of `skyspot.geometry.polygons`."""
    upright, diagonal = _log_side_and_stretch(boxes)[1], turns[..., 0]
    # Squaring the stretch, as a complex number, takes it from 2θ to 4θ.
    x = turns[..., 1] + STRETCH_VOTE * (upright.square() - diagonal.square())
    y = turns[..., 2] + STRETCH_VOTE * 2 * upright * diagonal
    angles = torch.atan2(y, x + 1e-12) / 4  # ONNX divides y by x, and both may be zero
    along, across = sides_along(boxes, turns, angles)[0].unbind(-1)
    angles = torch.where(across > along, angles + math.pi / 2, torch.where(angles < 0, angles + math.pi, angles))
    angles = torch.where(angles < math.pi, angles, angles - math.pi)  # rounding can reach π itself
    shapes = torch.stack([torch.maximum(along, across), torch.minimum(along, across), angles], -1)
    return torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, shapes], -1)


def _log_side_and_stretch(boxes: Tensor) -> tuple[Tensor, Tensor]:
    width, height = (boxes[..., 2:] - boxes[..., :2]).clamp(min=SMALLEST_SIDE_PX).log().unbind(-1)
    return (width + height) / 2, (width - height) / 2
