"""The three losses. Each gives weighted terms by name, whose sum is back-propagated."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from skyspot.nn.network import Network
from skyspot.nn.slots import RawOutput
from skyspot.spec.architecture import Architecture
from skyspot.training.box_overlap import ciou, giou, mpdiou
from skyspot.training.ota import assign_ota, propose
from skyspot.training.own_frame import facing_error, in_own_frame
from skyspot.training.targets import Matches, Targets, constant, largest_by_slot, matched_slots
from skyspot.training.task_aligned import assign_task_aligned

Terms = dict[str, Tensor]

AUXILIARY_WEIGHT = 0.25
REFERENCE_SIDE_PX, REFERENCE_CLASSES, REFERENCE_LEVELS = 640, 80, 3  # what YOLOv7's gains were tuned for
ZHAO_NEGATIVE_WEIGHT = 0.15


def build_criterion(network: Network) -> Callable[[RawOutput, Targets], Terms]:
    """The loss that the network's architecture names. It works in float32, under autocast too."""
    architecture = network.architecture
    loss = _anchored_loss if architecture.anchored else _anchor_free_loss
    gains = dict(zip(("box", "objectness", "class"), architecture.gains, strict=True))

    def criterion(raw: RawOutput, targets: Targets) -> Terms:
        with torch.autocast(raw.classes.device.type, enabled=False):
            terms, auxiliary = loss(raw, replace(targets, boxes=targets.boxes.float()), architecture)
            return {
                name: gains[name] * (term + AUXILIARY_WEIGHT * auxiliary.get(name, 0)) for name, term in terms.items()
            }

    return criterion


def _anchor_free_loss(raw: RawOutput, targets: Targets, architecture: Architecture) -> tuple[Terms, Terms]:
    """The main head's terms and the auxiliary head's, which learns from the same matches."""
    boxes = raw.boxes()
    matches, quality = assign_task_aligned(raw, boxes, targets)

    def terms(output: RawOutput, boxes: Tensor) -> Terms:
        overlap = _overlap(output, boxes, targets, matches, architecture)
        return quality_focal_terms(output, targets, matches, overlap, quality)

    return terms(raw, boxes), {} if raw.auxiliary is None else terms(raw.auxiliary, raw.auxiliary.boxes())


def _anchored_loss(raw: RawOutput, targets: Targets, architecture: Architecture) -> tuple[Terms, Terms]:
    """The main head's terms and the auxiliary head's. The main head's predictions choose the positives of both."""
    boxes = raw.boxes()
    formula = zhao_terms if architecture.loss == "zhao" else yolov7_terms

    def terms(output: RawOutput, output_boxes: Tensor, coarse: bool) -> Terms:
        matches = propose(raw.slots, targets, coarse)
        if architecture.ota:
            matches = assign_ota(raw, boxes, targets, matches, summed_ious=10 if raw.auxiliary is None else 20)
        return formula(output, targets, matches, _overlap(output, output_boxes, targets, matches, architecture))

    main = terms(raw, boxes, coarse=False)
    return main, {} if raw.auxiliary is None else terms(raw.auxiliary, raw.auxiliary.boxes(), coarse=True)


def quality_focal_terms(raw: RawOutput, targets: Targets, matches: Matches, overlap: Tensor, quality: Tensor) -> Terms:
    """Quality focal loss (Li et al. 2020, "Generalized Focal Loss") and a box loss weighted by the same quality."""
    _, slots, classes = raw.classes.shape
    places = (matches.images * slots + matches.slots) * classes + _labels(targets, matches)
    wanted = quality.new_zeros(raw.classes.numel()).index_add_(0, places, quality).view(raw.classes.shape)
    errors = F.binary_cross_entropy_with_logits(raw.classes, wanted, reduction="none")
    focal = (errors * (raw.classes.sigmoid() - wanted).square()).sum(2)
    counted = matched_slots(raw, matches) | targets.background_slots(raw.slots)
    total = quality.sum().clamp(min=1)
    # IoU's slope and the quality both fall with the overlap, so a plain loss would all but ignore the worst boxes.
    misfit = (1 - overlap) * (0.5 + 1.25 * (1 - overlap))
    return {"box": (misfit * quality).sum() / total, "class": (focal * counted).sum() / total}


def yolov7_terms(raw: RawOutput, targets: Targets, matches: Matches, overlap: Tensor) -> Terms:
    """Each term is a mean within a level; the levels are added, and the sum is multiplied by the batch size."""
    assert raw.objectness is not None
    batch, _, classes = raw.classes.shape
    slots, levels = raw.slots, len(raw.slots.level_counts)
    counts = constant(tuple(slots.level_counts), overlap.device)
    level = torch.bucketize(matches.slots, counts.cumsum(0), right=True)
    share = matches.real / overlap.new_zeros(levels).index_add_(0, level, matches.real.float()).clamp(min=1)[level]

    confidence = largest_by_slot(raw, matches, overlap.detach())
    errors = F.binary_cross_entropy_with_logits(raw.objectness, confidence, reduction="none")
    errors = errors * (matched_slots(raw, matches) | targets.background_slots(slots))
    balance = (4.0, 1.0, 0.25, 0.06) if levels == 4 else (4.0, 1.0, 0.4)[:levels]
    by_level = zip(balance, errors.split(slots.level_counts, 1), strict=True)
    objectness = torch.stack([weight * part.mean() for weight, part in by_level]).sum()

    scale = batch * REFERENCE_LEVELS / levels
    # YOLOv7 weighs objectness by the input's area. Small crops drawn around objects then barely learn it, so below
    # the reference side the weight falls only as the side does.
    area = slots.height * slots.width / REFERENCE_SIDE_PX**2
    return {
        "box": scale * ((1 - overlap) * share).sum(),
        "objectness": scale * max(area, area**0.5) * objectness,
        "class": scale * classes / REFERENCE_CLASSES * (_class_errors(raw, targets, matches).mean(1) * share).sum(),
    }


def zhao_terms(raw: RawOutput, targets: Targets, matches: Matches, overlap: Tensor) -> Terms:
    """Zhao's Eq. 5: Σ_pos box loss; Σ_pos (f − f′)² + 0.15·Σ_neg (f − f′)²; Σ_pos class cross-entropy.

    Each is divided by the number of positives, so that dense scenes take no larger steps, and multiplied by the batch
    size like YOLOv7's.
    """
    assert raw.objectness is not None
    weights = torch.where(matched_slots(raw, matches), 1.0, ZHAO_NEGATIVE_WEIGHT * targets.background_slots(raw.slots))
    errors = (largest_by_slot(raw, matches, overlap.detach()) - raw.objectness.sigmoid()).square()
    scale = len(raw.classes) / matches.real.sum().clamp(min=1)
    return {
        "box": scale * ((1 - overlap) * matches.real).sum(),
        "objectness": scale * (weights * errors).sum(),
        "class": scale * (_class_errors(raw, targets, matches).sum(1) * matches.real).sum(),
    }


def _overlap(raw: RawOutput, boxes: Tensor, targets: Targets, matches: Matches, architecture: Architecture) -> Tensor:
    """(pairs,) how well each match's box agrees with its object, by the measure that `box_loss` names."""
    found, askew = in_own_frame(raw, boxes, targets, matches)
    truth, angle_error = targets.boxes[matches.images, matches.objects], askew + facing_error(raw, targets, matches)
    if architecture.box_loss == "mpdiou":
        return mpdiou(found, truth, raw.slots.width, raw.slots.height) - angle_error
    return (ciou(found, truth) if architecture.box_loss == "ciou" else giou(found, truth)) - angle_error


def _labels(targets: Targets, matches: Matches) -> Tensor:
    return targets.labels[matches.images, matches.objects].clamp(min=0)


def _class_errors(raw: RawOutput, targets: Targets, matches: Matches) -> Tensor:
    """(pairs, classes) binary cross-entropy. Zero with one class, where objectness alone is the score."""
    logits = raw.classes[matches.images, matches.slots]
    classes = logits.shape[1]
    wanted = (_labels(targets, matches)[:, None] == torch.arange(classes, device=logits.device)).float()
    return F.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (classes > 1)
