import math
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops
from training.predictions import make_raw, make_targets, random_targets

from skyspot.nn.network import Network
from skyspot.spec.architecture import ARCHITECTURES
from skyspot.training.box_overlap import ciou, giou, iou, mpdiou
from skyspot.training.criterion import build_criterion, quality_focal_terms
from skyspot.training.targets import Matches, Targets

TINY, ANCHOR_FREE = ARCHITECTURES["yolov7-tiny"], ARCHITECTURES["skyspot-s"]
LOSSES = {
    "quality focal": ANCHOR_FREE,
    "quality focal, auxiliary": ANCHOR_FREE.changed({"auxiliary": True, "box_loss": "ciou"}),
    "yolov7": TINY,
    "yolov7 without OTA": TINY.changed({"ota": False}),
    "zhao": TINY.changed({"loss": "zhao", "box_loss": "mpdiou", "auxiliary": True}),
}
every_loss = pytest.mark.parametrize("architecture", LOSSES.values(), ids=LOSSES)


def losses(architecture, raw, targets):
    return build_criterion(SimpleNamespace(architecture=architecture))(raw, targets)


def as_numbers(terms):
    return {name: term.item() for name, term in terms.items()}


def test_worked_box_losses():
    a, b = torch.tensor([100.0, 100, 116, 116]), torch.tensor([104.0, 104, 120, 120])
    found = [iou(a, b), 1 - ciou(a, b), 1 - mpdiou(a, b, 640, 640)]
    assert found == pytest.approx([0.391304, 0.648696, 0.608774], abs=1e-6)


@given(seed=st.integers(0, 999))
def test_overlaps_equal_torchvisions(seed):
    a, b = random_targets(make_raw(TINY, batch=2), 8, seed).boxes
    for ours, theirs in ((iou, ops.box_iou), (giou, ops.generalized_box_iou), (ciou, ops.complete_box_iou)):
        torch.testing.assert_close(ours(a[:, None], b), theirs(a, b))


def worked_terms(architecture):
    """Zero outputs for two images of 64 px. One object, 5 × 6.5 px, fits one slot only, whose box is twice its size."""
    raw = make_raw(architecture, batch=2, spread=0)
    return as_numbers(losses(architecture, raw, make_targets(raw, [[17.5, 16.75, 22.5, 23.25]] * 2, [[1], [-1]])))


def test_worked_yolov7_loss():
    assert worked_terms(TINY) == pytest.approx(
        {
            "box": 2 * 0.05 * 0.75,
            "objectness": 2 * 64 / 640 * (4 + 1 + 0.4) * math.log(2),
            "class": 2 * 0.5 * 3 / 80 * math.log(2),
        }
    )


@pytest.mark.parametrize(("side", "weight"), [(640, 1), (960, 2.25)])
def test_from_640_px_up_objectness_is_weighed_by_area(side, weight):
    raw = make_raw(TINY, height=side, width=side, spread=0)
    assert losses(TINY, raw, make_targets(raw, [], [[]]))["objectness"].item() == pytest.approx(
        weight * 5.4 * math.log(2)
    )


def test_worked_loss_of_zhaos_equation_5():
    negatives = 2 * 3 * (64 + 16 + 4) - 1
    assert worked_terms(TINY.changed({"loss": "zhao"})) == pytest.approx(
        {
            "box": 2 * 0.2 * 0.75,
            "objectness": 2 * 0.05 * ((0.25 - 0.5) ** 2 + 0.15 * negatives * 0.5**2),
            "class": 2 * 0.1 * 3 * math.log(2),
        }
    )


def test_the_auxiliary_head_counts_a_quarter():
    plain, helped = worked_terms(TINY), worked_terms(TINY.changed({"auxiliary": True}))
    assert helped["objectness"] == pytest.approx(1.25 * plain["objectness"])


@pytest.mark.parametrize(("overlap", "loss"), [(1.0, 0), (0.8, 0.15), (0.4, 0.75)])
def test_the_anchor_free_box_loss_grows_faster_than_the_miss(overlap, loss):
    raw, first = make_raw(ANCHOR_FREE), torch.tensor([0])
    targets, matches = make_targets(raw, [8, 8, 30, 30], [[0]]), Matches(first, first, first, first == 0)
    terms = quality_focal_terms(raw, targets, matches, torch.tensor([overlap]), torch.ones(1))
    assert terms["box"].item() == pytest.approx(loss)


def test_one_class_takes_no_class_loss():
    raw = make_raw(TINY, classes=1)
    assert losses(TINY, raw, make_targets(raw, [8, 8, 30, 30], [[0]]))["class"] == 0


@every_loss
@pytest.mark.parametrize("labels", [[[], []], [[-1], [-1]]])
def test_a_batch_with_no_object_trains_as_background(architecture, labels):
    raw = make_raw(architecture, batch=2)
    terms = losses(architecture, raw, make_targets(raw, [[0, 0, 0, 0]] * 2 * len(labels[0]), labels))
    sum(terms.values()).backward()
    assert terms["box"] == 0
    assert ((raw.objectness if architecture.anchored else raw.classes).grad > 0).all()


ORIENTED = ANCHOR_FREE.changed({"oriented": True})
with_oriented = pytest.mark.parametrize("architecture", [*LOSSES.values(), ORIENTED], ids=[*LOSSES, "oriented"])


@with_oriented
@given(seed=st.integers(0, 999), objects=st.integers(1, 8))
def test_fixed_shapes_change_no_loss_and_no_gradient(architecture, seed, objects):
    def outcome(fixed_shapes):
        raw = make_raw(architecture, batch=2)
        targets = replace(random_targets(raw, objects, seed), fixed_shapes=fixed_shapes)
        if architecture.oriented:
            raw, targets = replace(raw, turns=raw.classes.sin()), replace(targets, angles=targets.boxes[..., 0] % 3)
        terms = losses(architecture, raw, targets)
        return terms, torch.autograd.grad(sum(terms.values()), [raw.box_codes, raw.classes])

    torch.testing.assert_close(outcome(True), outcome(False))


@with_oriented
def test_with_fixed_shapes_no_value_is_read_from_the_device(architecture, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it does not know this device
    network = Network(architecture, 2).to("meta")
    labels = torch.empty(2, 4, dtype=torch.long, device="meta")
    background = torch.empty(2, 64, 64, dtype=torch.bool, device="meta")
    targets = Targets(torch.empty(2, 4, 4, device="meta"), labels, background, labels.float(), labels.float(), True)
    terms = build_criterion(network)(network(torch.empty(2, 3, 64, 64, device="meta")), targets)
    assert all(term.is_meta for term in terms.values())


@every_loss
def test_only_objects_teach_where_there_is_no_background(architecture):
    raw = make_raw(architecture)
    targets = make_targets(raw, [4, 4, 20, 20], [[0]])
    targets.background[:, :, :48] = False
    sum(losses(architecture, raw, targets).values()).backward()
    taught = raw.objectness.grad[0] != 0 if architecture.anchored else raw.classes.grad[0].any(1)
    x, y = raw.slots.centres.T
    assert taught[x >= 48].all()
    assert not taught[(x < 48) & (y > 32)].any()
    assert taught[(x < 32) & (y < 32)].any()


@every_loss
@pytest.mark.parametrize("spread", [0, 100])
def test_identical_boxes_and_saturated_outputs_stay_finite(architecture, spread):
    raw = make_raw(architecture, spread=spread)
    own_box = raw.boxes()[0, 30].tolist()
    sum(
        losses(architecture, raw, make_targets(raw, [own_box, own_box, [8, 8, 30, 30]], [[0, 1, 2]])).values()
    ).backward()
    assert raw.box_codes.grad.isfinite().all()
    assert raw.classes.grad.isfinite().all()


@every_loss
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_degenerate_boxes_stay_finite_in_half_precision(architecture, precision):
    torch.manual_seed(0)
    network = Network(architecture.changed({"backbone": "yolov7-tiny", "strides_px": (8,), "neck_width": 16}), 2)
    boxes = [[4, 4, 20, 20], [4, 4, 20, 20], [8, 24, 28, 24], [30, 30, 31, 31], [32, 32, 32, 32]]
    with torch.autocast("cpu", precision):
        raw = network(255 * torch.rand(1, 3, 32, 32))
        terms = build_criterion(network)(raw, make_targets(raw, boxes, [[0, 0, 1, 1, 0]]))
    sum(terms.values()).backward()
    assert all(term.dtype == torch.float32 and term.isfinite() for term in terms.values())
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@every_loss
def test_descending_the_loss_finds_the_object(architecture):
    raw = make_raw(architecture, spread=0)
    targets = make_targets(raw, [10, 20, 40, 38], [[2]])
    leaves = [tensor for tensor in (raw.box_codes, raw.objectness, raw.classes) if tensor is not None]
    optimizer = torch.optim.Adam(leaves, 0.05)
    for _ in range(40):
        optimizer.zero_grad()
        sum(losses(architecture, raw, targets).values()).backward()
        optimizer.step()
    slot, label = divmod(int(raw.scores().argmax()), 3)
    assert label == 2
    assert iou(raw.boxes()[0, slot], targets.boxes[0, 0]) > 0.8
