"""The layers that every network is made of. Maps are (B, C, H, W) throughout."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from skyspot.nn.mish import Mish

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "none": nn.Identity,
    "relu": partial(nn.ReLU, inplace=True),
    "leaky-relu": partial(nn.LeakyReLU, 0.1, inplace=True),
    "silu": nn.SiLU,
    "mish": Mish,
}


class Conv(nn.Module):
    """Convolution without bias, BatchNorm, activation. The output is the input's size divided by `stride`."""

    def __init__(self, inputs: int, outputs: int, kernel: int, activation: str, stride: int = 1, groups: int = 1):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs, eps=0.001, momentum=0.03)
        self.activation = ACTIVATIONS[activation]()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))


class RepConv(nn.Module):
    """A 3×3 and a 1×1 branch that train side by side and run as one 3×3 convolution.

    YOLOv7 always changes the width here, so RepVGG's third, identity branch never arises.
    """

    def __init__(self, inputs: int, outputs: int, activation: str):
        super().__init__()
        self.square = Conv(inputs, outputs, 3, "none")
        self.point = Conv(inputs, outputs, 1, "none")
        self.activation = ACTIVATIONS[activation]()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.square(x) + self.point(x))

    def fused(self) -> nn.Module:
        square, point = (fuse_conv_bn_eval(branch.conv, branch.norm) for branch in (self.square, self.point))
        assert square.bias is not None and point.bias is not None
        square.weight = nn.Parameter(square.weight + F.pad(point.weight, (1, 1, 1, 1)))
        square.bias = nn.Parameter(square.bias + point.bias)
        return nn.Sequential(square, self.activation)


class ImplicitConv(nn.Conv2d):
    """YOLOv7's y = m ⊙ (W(x + a) + b): a 1×1 convolution between two learned vectors, which fold into W and b."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs, 1)
        self.shift = nn.Parameter(torch.empty(inputs).normal_(0, 0.02))  # a
        self.gain = nn.Parameter(torch.empty(outputs).normal_(1, 0.02))  # m

    def forward(self, x: Tensor) -> Tensor:
        # Folding at every step costs less than two more passes over the map, and keeps the map in half precision.
        return F.conv2d(x, *self._folded())

    def fused(self) -> nn.Module:
        plain = nn.Conv2d(self.in_channels, self.out_channels, 1, device="meta")
        plain.weight, plain.bias = map(nn.Parameter, self._folded())
        return plain

    def _folded(self) -> tuple[Tensor, Tensor]:
        assert self.bias is not None
        shifted_bias = self.bias + (self.weight.flatten(1) * self.shift).sum(1)
        return self.gain[:, None, None, None] * self.weight, self.gain * shifted_bias


def pooling_pyramid(x: Tensor) -> Tensor:
    """`x` beside its 5, 9 and 13 cell max-pools, so four times as wide. Repeating the first gives the others."""
    maps = [x]
    for _ in range(3):
        maps.append(F.max_pool2d(maps[-1], 5, stride=1, padding=2))
    return torch.cat(maps, 1)


def upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="nearest")
