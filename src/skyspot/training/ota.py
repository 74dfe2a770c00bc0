"""YOLOv7's assignment: objects propose nearby anchors of a like size, and OTA picks among the proposals."""

import torch
from torch import Tensor

from skyspot.nn.slots import RawOutput, Slots
from skyspot.training.anchors import LEAST_FIT, anchor_fit
from skyspot.training.box_overlap import centres, iou, sizes
from skyspot.training.targets import Matches, Targets, constant, matched_slots, slot_indices

NEIGHBOURS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
PAIRS_PER_CHUNK = 2**20  # of an object and a candidate; bounds the memory
CHUNKS_AT_ONCE_ON_A_GPU = 8


def propose(slots: Slots, targets: Targets, coarse: bool = False) -> Matches:
    """Each object's candidates: the anchors within a factor of 4 of its size, in its cell and two neighbours.

    An object that fits no anchor gets its best one. Several objects may propose one slot.

    Args:
        coarse: Take all four neighbours, not the nearer two, as the auxiliary head does.
    """
    images, objects = targets.select(targets.labels >= 0)
    truth, anchors = targets.boxes[images, objects], slots.anchors
    fit = anchor_fit(sizes(truth), anchors.flatten(0, 1))
    suits = (fit > LEAST_FIT).scatter(1, fit.argmax(1, keepdim=True), True).unflatten(1, anchors.shape[:2])
    suits &= targets.labels[images, objects, None, None] >= 0

    position = centres(truth)[:, None, None] / constant(slots.level_strides, truth.device)[:, None, None]
    steps = constant(NEIGHBOURS, truth.device)
    indices, taken = slot_indices(slots, position.floor().long() + steps)
    if not coarse:
        taken &= ((position.frac() - 0.5) * steps).sum(-1) > 0
    taken[..., 0] = True

    wanted = taken[..., None] & suits[:, :, None]
    row, level, cell, anchor = chosen = targets.select(wanted)
    return Matches(images[row], indices[row, level, cell] + anchor, objects[row], wanted[chosen])


@torch.no_grad()
def assign_ota(raw: RawOutput, boxes: Tensor, targets: Targets, proposed: Matches, summed_ious: int) -> Matches:
    """Match each proposed slot to one object at most, for all images at once. `boxes` is `raw.boxes()`.

    An object claims its k cheapest candidates, where k is the sum of its `summed_ious` largest IoUs. A candidate that
    several claim goes to the object for which it is cheapest.
    """
    if not len(proposed.slots):
        return proposed
    assert raw.objectness is not None
    pool, in_pool = _pool(raw, targets, proposed)
    images = torch.arange(len(pool), device=pool.device)[:, None]
    candidates = boxes[images, pool][:, None]
    q = (raw.classes[images, pool].sigmoid() * raw.objectness[images, pool, None].sigmoid()).sqrt()
    q = q.clamp(1e-6, 1 - 1e-6)
    # The cross-entropy against each one-hot class, (B, classes, pool), with no axis for the objects.
    class_costs = (-(-q).log1p().sum(2, keepdim=True) - q.logit()).transpose(1, 2).contiguous()

    claims, claimant, cheapest = (torch.zeros_like(pool) for _ in range(3))
    lowest_cost = torch.full_like(pool, torch.inf, dtype=torch.float32)
    top = min(summed_ious, pool.shape[1])
    step = max(1, PAIRS_PER_CHUNK * (1 if pool.is_cpu else CHUNKS_AT_ONCE_ON_A_GPU) // pool.numel())
    for start in range(0, targets.labels.shape[1], step):
        labels = targets.labels[:, start : start + step]
        unreal = (labels < 0)[:, :, None] | ~in_pool[:, None]
        overlap = iou(targets.boxes[:, start : start + step, None], candidates).masked_fill_(unreal, 0)
        cost = (class_costs[images, labels] - 3 * (overlap + 1e-8).log()).masked_fill_(unreal, torch.inf)

        k = overlap.topk(top, dim=2).values.sum(2, keepdim=True).floor().clamp(min=1)
        costs, wanted = cost.topk(top, dim=2, largest=False)
        claimed = (torch.arange(top, device=k.device) < k) & costs.isfinite()
        rows = torch.arange(start, start + labels.shape[1], device=k.device)[:, None]
        claims.scatter_add_(1, wanted.flatten(1), claimed.flatten(1).long())
        claimant.scatter_add_(1, wanted.flatten(1), (claimed * rows).flatten(1))  # right where there is one claim

        chunk_cost, chunk_row = cost.min(1)
        cheapest = torch.where(chunk_cost < lowest_cost, start + chunk_row, cheapest)
        lowest_cost = torch.minimum(chunk_cost, lowest_cost)

    chosen = targets.select(claims > 0)
    return Matches(chosen[0], pool[chosen], torch.where(claims > 1, cheapest, claimant)[chosen], claims[chosen] > 0)


def _pool(raw: RawOutput, targets: Targets, proposed: Matches) -> tuple[Tensor, Tensor]:
    """(B, P) each image's proposed slots, once each, and which entries are not padding."""
    marked = matched_slots(raw, proposed)
    most = len(proposed.slots) // len(marked) if targets.fixed_shapes else int(marked.sum(1).max())
    pool = marked.byte().argsort(dim=1, descending=True, stable=True)[:, :most]
    return pool, marked.gather(1, pool)
