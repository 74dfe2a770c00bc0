"""Every block in `BLOCKS` gets the first three tests. The rest hold the papers' blocks to their equations."""

import pytest
import torch
from models import TINY, tiny_info, tiny_network
from torch.nn import functional as F

from skyspot.errors import SkyspotError
from skyspot.nn.blocks import BLOCKS, CTA, SFC, CoT, build_block
from skyspot.nn.export import export_onnx
from skyspot.nn.layers import ImplicitConv, pooling_pyramid
from skyspot.nn.mish import Mish
from skyspot.spec.architecture import Architecture


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def cot(**changes):
    return CoT(8, Architecture(head_block="cot", **changes)).eval()


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_keeps_shape_layout_and_precision(name):
    block = build_block(name, 16, Architecture()).to(memory_format=torch.channels_last)
    x = torch.randn(2, 16, 5, 7).bfloat16().contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        y = block(x)
    assert (y.shape, y.dtype) == (x.shape, x.dtype)
    assert y.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_passes_gradients_to_its_input_and_every_parameter(name):
    block, x = build_block(name, 16, Architecture()), torch.randn(2, 16, 5, 7, requires_grad=True)
    (block(x) * torch.randn(x.shape)).sum().backward()
    assert all(tensor.grad.isfinite().all() and tensor.grad.any() for tensor in (x, *block.parameters()))


@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_fuses_and_exports(name, tmp_path):
    info = tiny_info(architecture=TINY.changed({"head_block": name, "strides_px": (8,)}))
    network, x = tiny_network(info), 255 * torch.rand(1, 3, 64, 32)
    torch.testing.assert_close(network.fused()(x).classes, network(x).classes, atol=1e-3, rtol=0)
    export_onnx(network, info, tmp_path / "model.onnx")  # raises unless it agrees with PyTorch at another size


def test_an_unknown_block_lists_the_known_ones():
    with pytest.raises(SkyspotError, match=r"(?s)cbam.*conv, cta, cot"):
        build_block("cbam", 16, Architecture())


def test_sfc_is_a_pointwise_convolution_of_four_subsamplings():
    block, x = SFC(3, 5, "relu"), torch.randn(2, 3, 6, 8)
    offsets = [(0, 0), (1, 0), (0, 1), (1, 1)]
    stacked = torch.cat([x[..., i::2, j::2] for i, j in offsets], 1)
    pointwise = torch.cat([block.conv.weight[..., i, j] for i, j in offsets], 1)[..., None, None]
    torch.testing.assert_close(block.conv(x), F.conv2d(stacked, pointwise))


def test_cta_filters_the_turned_tensor():
    block, x = CTA(8, Architecture()).eval(), torch.randn(2, 8, 5, 7)
    volume = x[:, None]
    x1 = F.conv3d(volume, block.rows.weight.view(1, 1, 3, 3, 1), block.rows.bias, padding=(1, 1, 0))[:, 0]
    x2 = F.conv3d(volume, block.columns.weight.view(1, 1, 3, 1, 3), block.columns.bias, padding=(1, 0, 1))[:, 0]
    expected = block.output(torch.cat([F.mish(f + x) for f in (x1, x2, block.plain(x))], 1))
    torch.testing.assert_close(block(x), expected)


@pytest.mark.parametrize("form", ["local", "global"])
@pytest.mark.parametrize(("kernel", "residual", "fusion"), [(3, False, False), (5, True, False), (7, True, True)])
def test_cot_follows_its_equation(form, kernel, residual, fusion):
    block = cot(cot_form=form, cot_kernel=kernel, global_residual=residual, local_fusion=fusion)
    x = torch.randn(2, 8, 5, 6)
    key, value = block.key(x), block.value(x)
    logits = block.logits(block.mix(torch.cat([key, x], 1))).view(2, kernel**2, 8, 30).transpose(1, 2)
    if form == "local":
        windows = F.unfold(value, kernel, padding=kernel // 2).view(2, 8, kernel**2, 30)
        dynamic = (logits.softmax(2) * windows).sum(2).view_as(x)
    else:
        dynamic = logits.mean(2).softmax(2).view_as(x) * value
    torch.testing.assert_close(block(x), residual * x + dynamic + (key * value if fusion else key))


@pytest.mark.parametrize("kernel", [3, 5, 7])
def test_local_cot_gives_the_same_on_a_crop(kernel):
    block, x, edge = cot(cot_kernel=kernel), torch.randn(1, 8, 16, 16), kernel // 2
    inner = slice(4 + edge, 14 - edge)
    torch.testing.assert_close(block(x[..., 4:14, 4:14])[..., edge:-edge, edge:-edge], block(x)[..., inner, inner])


def test_implicit_vectors_shift_the_input_and_scale_the_output():
    layer, x = ImplicitConv(4, 6), torch.randn(2, 4, 3, 3)
    expected = layer.gain[:, None, None] * F.conv2d(x + layer.shift[:, None, None], layer.weight, layer.bias)
    torch.testing.assert_close(layer(x), expected)
    torch.testing.assert_close(layer.fused()(x), expected)


def test_the_pyramid_pools_over_5_9_and_13_cells():
    x = torch.randn(1, 2, 15, 17)
    assert pooling_pyramid(x).equal(torch.cat([F.max_pool2d(x, k, 1, k // 2) for k in (1, 5, 9, 13)], 1))


def test_mish():
    assert Mish()(torch.tensor(1.0)).item() == pytest.approx(0.865098, abs=1e-6)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.permute(0, 3, 1, 2), lambda x: x[:, 1:, ::2]])
def test_tabulated_mish_equals_pytorchs_in_any_layout(view):
    x = view(6 * torch.randn(3, 4, 5, 6).bfloat16()).requires_grad_()
    found, expected, weights = Mish()(x), F.mish(x), torch.randn(x.shape).bfloat16()
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, x, weights), torch.autograd.grad(expected, x, weights))
