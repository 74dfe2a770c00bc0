"""YOLOv7's assignment: objects propose nearby anchors of a like size, and OTA picks among the proposals."""

import torch
from torch import Tensor

from skyspot.nn.slots import RawOutput, Slots
from skyspot.training.anchors import LEAST_FIT, anchor_fit
from skyspot.training.box_overlap import centres, iou, sizes
from skyspot.training.targets import Matches, Targets, slot_indices

NEIGHBOURS = ((0, 0), (-1, 0), (1, 0), (0, -1), (0, 1))
PAIRS_PER_CHUNK = 2**20  # of an object and a candidate; bounds the memory


def propose(slots: Slots, anchors: Tensor, targets: Targets, coarse: bool = False) -> Matches:
    """Each object's candidates: the anchors within a factor of 4 of its size, in its cell and two neighbours.

    An object that fits no anchor gets its best one. Several objects may propose one slot.

    Args:
        anchors: (levels, anchors, 2) width and height in pixels.
        coarse: Take all four neighbours, not the nearer two, as the auxiliary head does.
    """
    images, objects = (targets.labels >= 0).nonzero(as_tuple=True)
    truth = targets.boxes[images, objects]
    fit = anchor_fit(sizes(truth), anchors.flatten(0, 1))
    suits = (fit > LEAST_FIT).scatter(1, fit.argmax(1, keepdim=True), True).unflatten(1, anchors.shape[:2])

    position = centres(truth)[:, None, None] / truth.new_tensor(slots.level_strides)[:, None, None]
    steps = images.new_tensor(NEIGHBOURS)
    indices, taken = slot_indices(slots, position.floor().long() + steps)
    if not coarse:
        taken &= ((position.frac() - 0.5) * steps).sum(-1) > 0
    taken[..., 0] = True

    row, level, cell, anchor = (taken[..., None] & suits[:, :, None]).nonzero(as_tuple=True)
    return Matches(images[row], indices[row, level, cell] + anchor, objects[row])


@torch.no_grad()
def assign_ota(raw: RawOutput, boxes: Tensor, targets: Targets, proposed: Matches, summed_ious: int) -> Matches:
    """Match each proposed slot to one object at most, for all images at once. `boxes` is `raw.boxes()`.

    An object claims its k cheapest candidates, where k is the sum of its `summed_ious` largest IoUs. A candidate that
    several claim goes to the object for which it is cheapest.
    """
    if not len(proposed.slots):
        return proposed
    assert raw.objectness is not None
    pool, in_pool = _pool(proposed, raw.objectness)
    images = torch.arange(len(pool), device=pool.device)[:, None]
    candidates = boxes[images, pool][:, None]
    q = (raw.classes[images, pool].sigmoid() * raw.objectness[images, pool, None].sigmoid()).sqrt()
    q = q.clamp(1e-6, 1 - 1e-6)
    # The cross-entropy against each one-hot class, (B, classes, pool), with no axis for the objects.
    class_costs = (-(-q).log1p().sum(2, keepdim=True) - q.logit()).transpose(1, 2).contiguous()

    claims, claimant, cheapest = (torch.zeros_like(pool) for _ in range(3))
    lowest_cost = torch.full_like(pool, torch.inf, dtype=torch.float32)
    top = min(summed_ious, pool.shape[1])
    step = max(1, PAIRS_PER_CHUNK // pool.numel())
    for start in range(0, targets.labels.shape[1], step):
        labels = targets.labels[:, start : start + step]
        unreal = (labels < 0)[:, :, None] | ~in_pool[:, None]
        overlap = iou(targets.boxes[:, start : start + step, None], candidates).masked_fill_(unreal, 0)
        cost = (class_costs[images, labels] - 3 * (overlap + 1e-8).log()).masked_fill_(unreal, torch.inf)

        k = overlap.topk(top, dim=2).values.sum(2, keepdim=True).floor().clamp(min=1)
        costs, wanted = cost.topk(top, dim=2, largest=False)
        claimed = (torch.arange(top, device=k.device) < k) & costs.isfinite()
        image, row, _ = claimed.nonzero(as_tuple=True)
        claims.index_put_((image, wanted[claimed]), torch.ones_like(image), accumulate=True)
        claimant[image, wanted[claimed]] = start + row

        chunk_cost, chunk_row = cost.min(1)
        cheapest = torch.where(chunk_cost < lowest_cost, start + chunk_row, cheapest)
        lowest_cost = torch.minimum(chunk_cost, lowest_cost)

    positive = claims > 0
    return Matches(positive.nonzero()[:, 0], pool[positive], torch.where(claims > 1, cheapest, claimant)[positive])


def _pool(proposed: Matches, like: Tensor) -> tuple[Tensor, Tensor]:
    """(B, P) each image's proposed slots, once each, and which entries are not padding. `like` is (B, slots)."""
    marked = torch.zeros_like(like, dtype=torch.bool)
    marked[proposed.images, proposed.slots] = True
    counts = marked.sum(1, keepdim=True)
    in_pool = torch.arange(int(counts.max()), device=like.device) < counts
    pool = torch.zeros_like(in_pool, dtype=torch.long)
    pool[in_pool] = marked.nonzero()[:, 1]
    return pool, in_pool
