from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from skyspot.nn.network import Network
from skyspot.spec.architecture import ARCHITECTURES
from skyspot.training import backward, winograd
from skyspot.training.batches import Batch
from skyspot.training.launch import Place
from skyspot.training.team import Team
from skyspot.training.winograd import Winograd, fast_convolutions


def took_winograds_way(output):
    return output.grad_fn is not None and output.grad_fn.name() == "_ConvolutionBackward"


@pytest.mark.parametrize("seed", range(12))
def test_outputs_and_gradients_are_those_of_a_direct_convolution_on_maps_of_any_shape(seed):
    torch.manual_seed(seed)
    height, width, inputs, outputs = np.random.default_rng(seed).integers([5, 5, 64, 64], [18, 18, 80, 100]).tolist()
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False).to(memory_format=layout)
    x = torch.randn(4, inputs, height, width).contiguous(memory_format=layout).requires_grad_(seed % 3 > 0)
    leaves = [leaf for leaf in (x, layer.weight) if leaf.requires_grad]

    direct = layer(x)
    with Winograd():
        fast = layer(x)

    assert took_winograds_way(fast)
    gradient = torch.randn_like(direct)
    results = [(y, *torch.autograd.grad(y, leaves, gradient)) for y in (fast, direct)]
    for got, expected in zip(*results, strict=True):
        torch.testing.assert_close(got, expected, rtol=0, atol=1e-4 * expected.detach().std().item())


@pytest.mark.parametrize(
    "change",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"bias": True}, {"kernel_size": 5}],
    ids=str,
)
def test_other_convolutions_are_left_alone(change):
    layer = nn.Conv2d(128, 128, **{"kernel_size": 3, "padding": 1, "bias": False} | change)
    x = torch.randn(2, 128, 12, 12)
    with Winograd():
        output = layer(x)
    assert torch.equal(output, layer(x))


def test_its_output_may_be_changed_in_place():
    layer = nn.Conv2d(64, 64, 3, padding=1, bias=False)
    with Winograd():
        layer(torch.randn(1, 64, 8, 8)).relu_().sum().backward()
    assert layer.weight.grad.any()


@pytest.mark.parametrize("name", ["skyspot-s", "yolov7-tiny-improved"])
def test_training_takes_this_way_and_gets_the_same_gradients(monkeypatch, name):
    torch.manual_seed(0)
    network = Network(ARCHITECTURES[name], classes=1)
    pixels = np.random.default_rng(0).integers(256, size=(2, 192, 192, 3), dtype=np.uint8)
    boxes, labels = np.float32([[[40, 50, 90, 120]]] * 2), np.zeros((2, 1), int)
    batch = Batch(pixels, boxes, labels, np.ones((2, 192, 192), bool), None, np.ones((2, 1), np.float32), frozenset())
    monkeypatch.setattr(backward, "autocast", nullcontext)

    def gradients(context):
        monkeypatch.setattr(backward, "fast_convolutions", lambda _: context)
        network.zero_grad()
        backward.Backward(network, Team(Place(), torch.device("cpu")))(batch)
        return torch.cat([each.grad.flatten() for each in network.parameters() if each.grad is not None])

    fast, direct = gradients(Winograd()), gradients(nullcontext())
    assert 0 < (fast - direct).norm() < 0.05 * direct.norm()  # rounding tips some ReLUs and max-pools over


@pytest.mark.parametrize(
    ("device", "capability", "dtype", "used"),
    [
        ("cpu", "AVX2", torch.float32, True),
        ("cpu", "AVX2", torch.bfloat16, False),
        ("cpu", "AVX512", torch.float32, False),
        ("cuda", "AVX2", torch.float32, False),
    ],
)
def test_it_serves_float32_on_avx2_alone(monkeypatch, device, capability, dtype, used):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(winograd, "compute_type", lambda _: dtype)
    assert isinstance(fast_convolutions(torch.device(device)), Winograd) == used
