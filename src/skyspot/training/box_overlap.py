"""IoU and its penalised forms; one minus any of them is a box loss.

Boxes are (..., 4) x1, y1, x2, y2 in float32 pixels, and broadcast against each other.
"""

import math

import torch
from torch import Tensor

GUARD = 1e-7


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def iou(a: Tensor, b: Tensor) -> Tensor:
    shared, union = _shared_and_union(a, b)
    return shared / union


def giou(a: Tensor, b: Tensor) -> Tensor:
    """IoU less the share of the enclosing box that neither box covers."""
    shared, union = _shared_and_union(a, b)
    width, height = _enclosing_sizes(a, b).unbind(-1)
    return shared / union + union / (width * height + GUARD) - 1


def ciou(a: Tensor, b: Tensor) -> Tensor:
    """IoU − ρ²/c² − α·v: ρ is the distance between centres, c the enclosing diagonal, v the gap between shapes."""
    overlap = iou(a, b)
    distance = (centres(a) - centres(b)).square().sum(-1) / (_enclosing_sizes(a, b).square().sum(-1) + GUARD)
    v = (4 / math.pi**2) * (_slant(a) - _slant(b)).square()
    alpha = (v / (1 - overlap + v + GUARD)).detach()
    return overlap - distance - alpha * v


def mpdiou(a: Tensor, b: Tensor, width: int, height: int) -> Tensor:
    """Zhao's Eq. 4: IoU − (d1² + d2²) / (w² + h²), for the gaps between like corners and the input's size."""
    return iou(a, b) - (a - b).square().sum(-1) / (width**2 + height**2)


def _shared_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    # One coordinate at a time: over all pairs of boxes, that is several times faster than a last axis of two.
    ax1, ay1, ax2, ay2 = a.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = b.movedim(-1, 0).contiguous()
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    shared = width * height
    return shared, (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared + GUARD


def _enclosing_sizes(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])


def _slant(boxes: Tensor) -> Tensor:
    width, height = sizes(boxes).unbind(-1)
    return torch.atan(width / (height + GUARD))
