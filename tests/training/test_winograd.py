import numpy as np
import pytest
import torch
from torch import nn

from skyspot.nn.network import Network
from skyspot.spec.architecture import ARCHITECTURES
from skyspot.training import winograd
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
def test_a_whole_network_gives_the_same_scores(name):
    torch.manual_seed(0)
    network, levels = Network(ARCHITECTURES[name], classes=3), 255 * torch.rand(2, 3, 192, 192)
    with Winograd():
        fast = network(levels).scores()
    direct = network(levels).scores()
    assert not torch.equal(fast, direct)
    torch.testing.assert_close(fast, direct, rtol=1e-2, atol=0)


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
