import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from models import TINY, tiny_info, tiny_network
from training.predictions import make_raw, make_targets, random_targets

from skyspot.geometry.polygons import polygon_iou, rectangle_corners
from skyspot.nn.network import Network
from skyspot.nn.transfer import transfer_weights
from skyspot.nn.turning import facing, rectangles
from skyspot.training import own_frame
from skyspot.training.criterion import build_criterion
from skyspot.training.task_aligned import assign_task_aligned

ORIENTED = TINY.changed({"oriented": True})
criterion = build_criterion(Network(ORIENTED, 3))


def oriented_raw(spread=1.0):
    raw = make_raw(ORIENTED, spread=spread)
    turns = spread * torch.randn(1, len(raw.slots.centres), 3, generator=torch.Generator().manual_seed(1))
    return replace(raw, turns=turns.requires_grad_())


def one_object(raw, length, width, degrees, x=31.3, y=33.4):
    targets = make_targets(raw, [[x - length / 2, y - width / 2, x + length / 2, y + width / 2]], [[0]])
    return replace(targets, angles=torch.tensor([[math.radians(degrees)]]))


def loss(raw, *shape):
    return sum(criterion(raw, one_object(raw, *shape)).values()).item()


@given(st.floats(2, 100), st.floats(1, 20), st.floats(-4, 4))
def test_perfect_codes_decode_to_their_rectangle_in_the_stated_convention(width, aspect, angle):
    stretch = math.log(aspect) / 2 * np.array([math.cos(2 * angle), math.sin(2 * angle)])
    halves = width * aspect**0.5 * np.exp([stretch[0], -stretch[0]]) / 2
    boxes = torch.tensor([*(50 - halves), *(50 + halves)])
    found = rectangles(boxes, torch.cat([torch.tensor(stretch[1:]), facing(torch.tensor(angle))])).numpy()
    assert found[2] >= found[3] and 0 <= found[4] < math.pi
    truth = rectangle_corners(np.array([50, 50, width * aspect, width, angle]))
    assert polygon_iou(rectangle_corners(found), truth) > 0.999


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((40, 10, 0.01), (40, 10, 179.99)),
        ((40, 10, 30), (10, 40, 120)),
        ((20, 20, 0.01), (20, 20, 89.99)),
        ((20.01, 20, 30), (20.01, 20, 120)),
    ],
    ids=["at the wrap", "sides swapped", "a square at its wrap", "nearly a square"],
)
def test_the_loss_does_not_jump_where_the_description_does(one, other):
    raw = oriented_raw()
    assert loss(raw, *one) == pytest.approx(loss(raw, *other), rel=0.005)


@pytest.mark.parametrize("shape", [(16, 16, 30), (16, 16, 45), (16, 16, 0), (40, 6, 135), (24, 12, 179), (6, 3, 60)])
def test_descending_the_loss_finds_the_rectangle(shape):
    raw = oriented_raw(spread=0)
    targets = one_object(raw, *shape)
    optimizer = torch.optim.Adam([raw.box_codes, raw.turns, raw.classes])
    for rate in np.linspace(0.1, 0.002, 80):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        sum(criterion(raw, targets).values()).backward()
        optimizer.step()
    matches, quality = assign_task_aligned(raw, raw.boxes(), targets)
    found = rectangles(raw.boxes(), raw.turns)[0, matches.slots[quality.argmax()]].detach().numpy()
    truth = rectangle_corners(np.array([31.3, 33.4, *shape[:2], math.radians(shape[2])]))
    assert polygon_iou(rectangle_corners(found), truth) > 0.9


def test_only_cells_inside_the_turned_box_are_matched():
    raw = oriented_raw()
    matches, _ = assign_task_aligned(raw, raw.boxes(), one_object(raw, 60, 16, 45))  # no thinner than two cells
    x, y = (raw.slots.centres[matches.slots] - torch.tensor([31.3, 33.4])).T
    assert len(x) and ((y - x).abs() / 2**0.5 < 8).all()


def test_a_thin_turned_box_is_matched_within_a_cell_of_its_axis():
    raw = oriented_raw()
    matches, _ = assign_task_aligned(raw, raw.boxes(), one_object(raw, 60, 4, 45))
    x, y = (raw.slots.centres[matches.slots] - torch.tensor([31.3, 33.4])).T
    assert len(x) >= 4 and ((y - x).abs() / 2**0.5 < 8).all()


def test_upright_objects_cost_what_they_cost_an_upright_network(monkeypatch):
    monkeypatch.setattr(own_frame, "FACING_WEIGHT", 0)
    raw = make_raw(TINY, batch=2)
    targets = random_targets(raw, 6)
    turned = replace(raw, turns=torch.zeros(2, len(raw.slots.centres), 3))
    terms = criterion(turned, replace(targets, angles=torch.zeros(2, 6)))
    torch.testing.assert_close(terms, criterion(raw, targets), rtol=1e-4, atol=1e-4)


def test_a_batch_with_no_objects_has_finite_gradients():
    raw = oriented_raw()
    targets = replace(make_targets(raw, [[0, 0, 0, 0]], [[-1]]), angles=torch.zeros(1, 1))
    sum(criterion(raw, targets).values()).backward()
    assert all(leaf.grad.isfinite().all() for leaf in (raw.box_codes, raw.turns, raw.classes))


@pytest.mark.parametrize("head", ["light", "coupled"])
@torch.no_grad()
def test_weights_carry_the_same_boxes_to_an_oriented_network_and_back(head):
    info = tiny_info(architecture=TINY.changed({"head": head}))
    upright, oriented = tiny_network(info), Network(info.architecture.changed({"oriented": True}), 2).eval()
    back = Network(info.architecture, 2).eval()
    for network, source in ((oriented, upright), (back, oriented)):
        transfer = transfer_weights(network, info.classes, source.state_dict(), info.classes, source.architecture)
        assert transfer.kept_classes == info.classes
    levels = 255 * torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    (boxes, scores), (turned, turned_scores), returned = (net.decode(net(levels)) for net in (upright, oriented, back))
    torch.testing.assert_close(returned, (boxes, scores))
    torch.testing.assert_close(turned_scores, scores)
    corners = rectangle_corners(turned[0].numpy())
    np.testing.assert_allclose(np.hstack([corners.min(axis=1), corners.max(axis=1)]), boxes[0], atol=0.01)
