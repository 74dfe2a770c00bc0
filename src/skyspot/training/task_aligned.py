"""Task-aligned assignment for anchor-free networks, after Feng et al. (2021), "TOOD".

Each object takes the cells that already both classify and locate it best. Only cells near its centre are considered,
so the work grows with the number of objects and not with objects times cells.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from skyspot.nn.slots import RawOutput, Slots
from skyspot.training.box_overlap import centres, iou, sizes
from skyspot.training.own_frame import along_axes, in_own_frame
from skyspot.training.targets import Matches, Targets, constant, slot_indices

CELLS_PER_OBJECT = 10
REACH_CELLS = 2  # candidates lie this far from the centre's cell at most, on each level
WIDEST_CELLS = 5  # a level leaves larger objects to the coarser ones
SCORE_POWER, IOU_POWER = 0.5, 4.0  # TOOD's 6 favours too few cells where labels are loose or objects few
LEAST_QUALITY = 0.1  # an object that no prediction overlaps yet must still teach something


@torch.no_grad()
def assign_task_aligned(raw: RawOutput, boxes: Tensor, targets: Targets) -> tuple[Matches, Tensor]:
    """Match each slot to one object at most. `boxes` is `raw.boxes()`.

    Returns:
        The matches, and the score that each should learn: its alignment, scaled so that an object's best match gets
        the best IoU among its matches. An object that the crop cuts gets only its visible share of that, so that a
        scan ranks whole objects above fragments.
    """
    images, objects = targets.select(targets.labels >= 0)
    truth, labels = targets.boxes[images, objects], targets.labels[images, objects]
    slots, eligible = _candidates(raw.slots, truth, None if targets.angles is None else targets.angles[images, objects])
    eligible &= labels[:, None] >= 0
    found, askew = in_own_frame(raw, boxes, targets, Matches(images[:, None], slots, objects[:, None], eligible))
    overlap = iou(found, truth[:, None]) / (1 + askew)
    # In logarithms, since a power of a tiny object's IoU underflows.
    log_score = F.logsigmoid(raw.classes[images[:, None], slots, labels[:, None]])
    alignment = SCORE_POWER * log_score + IOU_POWER * overlap.clamp(min=1e-4).log()

    alignment, best = alignment.masked_fill(~eligible, -torch.inf).topk(CELLS_PER_OBJECT, dim=1)
    slots, overlap = slots.gather(1, best), overlap.gather(1, best)
    won = _settle_claims(images[:, None] * boxes.shape[1] + slots, overlap, eligible.gather(1, best))

    best_alignment = alignment.masked_fill(~won, -torch.inf).amax(1, keepdim=True)
    best_overlap = (overlap * won).amax(1, keepdim=True).clamp(min=LEAST_QUALITY)
    quality = ((alignment - best_alignment).exp() * best_overlap).masked_fill(~won, 0)
    if targets.visible is not None:
        quality *= targets.visible[images, objects, None]
    rows, cells = targets.select(won)
    return Matches(images[rows], slots[rows, cells], objects[rows], won[rows, cells]), quality[rows, cells]


def _candidates(slots: Slots, truth: Tensor, angles: Tensor | None) -> tuple[Tensor, Tensor]:
    """(N, K) slots around each of the (N, 4) boxes, turned by any (N,) angles, and which may be matched to it."""
    strides = constant(slots.level_strides, truth.device)[:, None, None]
    steps = torch.arange(-REACH_CELLS, REACH_CELLS + 1, device=truth.device)
    centre = centres(truth)[:, None, None]
    cells = (centre / strides).floor().long() + torch.cartesian_prod(steps, steps)
    indices, on_map = slot_indices(slots, cells)
    extent = sizes(truth)[:, None, None]
    side = extent.prod(-1, keepdim=True).sqrt()
    suits = (side < WIDEST_CELLS * strides) | (strides == slots.level_strides[-1])
    # A cell's centre must be inside the box, except that the four nearest of the finest level that suits always count.
    reach = suits * torch.maximum(extent / 2, strides * (suits.cumsum(1) == 1))
    offsets = (cells + 0.5) * strides - centre
    inside = ((offsets if angles is None else along_axes(offsets, angles[:, None, None])).abs() < reach).all(-1)
    return indices.flatten(1), (inside & on_map).flatten(1)


def _settle_claims(places: Tensor, overlap: Tensor, claimed: Tensor) -> Tensor:
    """Of the claims on each place, keep the one with the most overlap. All are (N, K)."""
    order = overlap.masked_fill(~claimed, -1).flatten().argsort(descending=True, stable=True)
    sorted_places, by_place = places.flatten()[order].sort(stable=True)
    first = torch.ones_like(sorted_places, dtype=torch.bool)
    first[1:] = sorted_places[1:] != sorted_places[:-1]
    won = torch.zeros_like(first)
    won[order[by_place]] = first
    return won.view_as(claimed) & claimed
