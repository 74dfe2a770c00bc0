import pytest
import torch
from toy_data import SMALL_NETWORK

from skyspot.nn.network import Network
from skyspot.spec.architecture import Architecture
from skyspot.spec.recipe import Recipe
from skyspot.training.muon import LARGE_KERNELS_MOVE_EVERY, Muon, orthogonalize
from skyspot.training.optimizers import build_optimizer


@pytest.mark.parametrize("in_bfloat16", [False, True])
@pytest.mark.parametrize("size", [1e-7, 1, 1e4])
@pytest.mark.parametrize("shape", [(16, 144), (144, 16)])
def test_uneven_singular_values_come_out_near_one(monkeypatch, shape, size, in_bfloat16):
    monkeypatch.setattr("skyspot.training.muon.has_bfloat16", lambda _: in_bfloat16)
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.manual_seed(0)), full_matrices=False)
    evened = orthogonalize(size * left @ torch.logspace(0, -1.3, 16).diag() @ right).float()
    in_own_axes = left.T @ evened @ right.T
    assert ((in_own_axes.diag() > 0.6) & (in_own_axes.diag() < 1.35)).all()
    assert (in_own_axes - in_own_axes.diag().diag()).abs().max() < 0.15


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_kernel_moves_downhill_by_the_rate_and_keeps_its_length(layout):
    torch.manual_seed(0)
    kernel = torch.nn.Parameter(7 * torch.randn(16, 8, 3, 3).contiguous(memory_format=layout))
    before, gradient = kernel.detach().clone(), torch.randn_like(kernel)
    kernel.grad = gradient.clone()
    Muon([{"params": [kernel], "lr": 0.02, "kernels": True}], (0.9, 0.99)).step()
    moved = kernel.detach() - before
    assert kernel.norm().item() == pytest.approx(before.norm().item())
    assert (moved.norm() / before.norm()).item() == pytest.approx(0.02, rel=0.3)
    assert torch.cosine_similarity(moved.flatten(), -gradient.flatten(), 0) > 0.9


def test_a_large_kernel_moves_seldom_but_as_far_and_misses_no_gradient():
    torch.manual_seed(0)
    kernel = torch.nn.Parameter(torch.randn(128, 256, 3, 3))
    before, gradient = kernel.detach().clone(), torch.randn_like(kernel)
    optimizer = Muon([{"params": [kernel], "lr": 0.02, "kernels": True}], (0.9, 0.99))
    for step in range(1, LARGE_KERNELS_MOVE_EVERY + 1):
        assert torch.equal(kernel, before)
        kernel.grad, optimizer.param_groups[0]["steps_taken"] = gradient * (step == 1), step
        optimizer.step()
    moved = kernel.detach() - before
    assert (moved.norm() / before.norm()).item() == pytest.approx(0.02 * LARGE_KERNELS_MOVE_EVERY, rel=0.3)
    assert torch.cosine_similarity(moved.flatten(), -gradient.flatten(), 0) > 0.9


def test_a_gradient_of_zero_leaves_a_kernel_alone():
    kernel = torch.nn.Parameter(torch.ones(4, 4, 1, 1))
    kernel.grad = torch.zeros_like(kernel)
    Muon([{"params": [kernel], "lr": 0.02, "kernels": True}], (0.9, 0.99)).step()
    assert torch.equal(kernel, torch.ones_like(kernel))


def test_other_parameters_move_as_under_adamw():
    ours, theirs = (torch.nn.Parameter(torch.arange(6.0)) for _ in range(2))
    group = {"lr": 0.1, "weight_decay": 0.05}
    optimizers = (
        Muon([{"params": [ours], "kernels": False, **group}], (0.9, 0.99)),
        torch.optim.AdamW([theirs], betas=(0.9, 0.99), **group),
    )
    for step in range(5):
        for parameter, optimizer in zip((ours, theirs), optimizers, strict=True):
            parameter.grad = (parameter.detach() + step).sin()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_layer_whose_length_matters_is_left_to_adamw():
    network = Network(Architecture(**SMALL_NETWORK), classes=2)
    groups = build_optimizer(network, Recipe(), pretrained=False).param_groups
    held = {parameter for group in groups if group["kernels"] for parameter in group["params"]}
    for name, parameter in network.named_parameters():
        assert (parameter in held) == (parameter.ndim == 4 and "predictor" not in name), name
