"""Oriented boxes as upright ones: each prediction is measured on the axes of the object that it is compared with.

There, overlap and assignment are the upright ones. Nothing depends on which of its four sides describes the object.
"""

import torch
from torch import Tensor

from skyspot.nn.slots import RawOutput
from skyspot.nn.turning import facing, sides_along
from skyspot.training.box_overlap import GUARD, centres, sizes
from skyspot.training.targets import Matches, Targets

ASKEW_COST = 1.5  # about the IoU that two rectangles lose for each unit of stretch across the axes
FACING_WEIGHT = 0.5


def along_axes(offsets: Tensor, angles: Tensor) -> Tensor:
    """(..., 2) offsets, along and across axes that are turned by `angles` (...)."""
    x, y = offsets.unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin], -1)


def in_own_frame(raw: RawOutput, boxes: Tensor, targets: Targets, pairs: Matches) -> tuple[Tensor, Tensor | float]:
    """Each pair's prediction, as it lies once it and the object are turned together until the object is upright.

    Args:
        boxes: `raw.boxes()`.
        pairs: Indices that broadcast against each other.

    Returns:
        (..., 4) boxes to compare with `targets.boxes`, and (...) the share of their IoU that a wrong angle costs.
    """
    found = boxes[pairs.images, pairs.slots]
    if raw.turns is None or targets.angles is None:
        return found, 0.0
    truth, angles = targets.boxes[pairs.images, pairs.objects], targets.angles[pairs.images, pairs.objects]
    sides, askew = sides_along(found, raw.turns[pairs.images, pairs.slots], angles)
    middles = centres(truth) + along_axes(centres(found) - centres(truth), angles)
    # A wrong angle counts in full only once the proportions are right. Before that, its cost would outweigh the gain
    # from stretching in a direction that is still uncertain, and every box would stay a square.
    misfit = (sides.detach() / sizes(truth)).log().diff().squeeze(-1).abs() / 2 + GUARD
    cost = ASKEW_COST * (torch.hypot(askew, misfit) - misfit)
    return torch.cat([middles - sides / 2, middles + sides / 2], -1), cost


def facing_error(raw: RawOutput, targets: Targets, matches: Matches) -> Tensor | float:
    """(pairs,) the part of the box loss that teaches a square its angle."""
    if raw.turns is None or targets.angles is None:
        return 0.0
    wanted = facing(targets.angles[matches.images, matches.objects])
    return FACING_WEIGHT * (raw.turns[matches.images, matches.slots, 1:] - wanted).square().sum(-1)
