"""The stages of YOLOv7 and YOLOv7-tiny (Wang, Bochkovskiy and Liao, 2022)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skyspot.nn.blocks import build_block
from skyspot.nn.layers import Conv, pooling_pyramid
from skyspot.spec.architecture import Architecture


class ELAN(nn.Module):
    """Two 1×1 Convs, a and b; a chain of 3×3 layers after b; a 1×1 Conv over a, b and some of the chain's outputs.

    Args:
        hidden: The width of a and b.
        chain: The width of each layer of the chain. The last is the block named `last_block`.
        every: Which of the chain's outputs are kept: 1 for all, 2 for every second.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        hidden: int,
        chain: Sequence[int],
        every: int,
        last_block: str,
        architecture: Architecture,
    ):
        super().__init__()
        activation = architecture.activation
        self.every = every
        self.a = Conv(inputs, hidden, 1, activation)
        self.b = Conv(inputs, hidden, 1, activation)
        self.chain = nn.ModuleList(
            Conv(before, after, 3, activation) for before, after in zip([hidden, *chain], chain[:-1], strict=False)
        )
        self.chain.append(build_block(last_block, chain[-1], architecture))
        self.output = Conv(2 * hidden + sum(chain[::every]), outputs, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.b(x)]
        for layer in self.chain:
            maps.append(layer(maps[-1]))
        return self.output(torch.cat([self.a(x), *maps[:: self.every]], 1))


def backbone_elan(inputs: int, hidden: int, outputs: int, last_block: str, architecture: Architecture) -> ELAN:
    return ELAN(inputs, outputs, hidden, [hidden] * 4, 2, last_block, architecture)


def neck_elan(inputs: int, outputs: int, last_block: str, architecture: Architecture) -> ELAN:
    return ELAN(inputs, outputs, outputs, [outputs // 2] * 4, 1, last_block, architecture)


def tiny_elan(inputs: int, outputs: int, last_block: str, architecture: Architecture) -> ELAN:
    return ELAN(inputs, outputs, outputs // 2, [outputs // 2] * 2, 1, last_block, architecture)


class Down(nn.Module):
    """Halve the size: half of the outputs come from a strided convolution and half from a max-pool."""

    def __init__(self, inputs: int, outputs: int, activation: str):
        super().__init__()
        half = outputs // 2
        self.strided = nn.Sequential(Conv(inputs, half, 1, activation), Conv(half, half, 3, activation, stride=2))
        self.pooled = Conv(inputs, half, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.strided(x), self.pooled(F.max_pool2d(x, 2))], 1)


class SPPCSPC(nn.Module):
    """A pooling pyramid with a bypass. The tiny form has one 1×1 Conv on each side of the pyramid."""

    def __init__(self, inputs: int, outputs: int, activation: str, tiny: bool):
        super().__init__()
        self.before = nn.Sequential(Conv(inputs, outputs, 1, activation))
        self.after = nn.Sequential(Conv(4 * outputs, outputs, 1, activation))
        if not tiny:
            self.before.append(Conv(outputs, outputs, 3, activation)).append(Conv(outputs, outputs, 1, activation))
            self.after.append(Conv(outputs, outputs, 3, activation))
        self.bypass = Conv(inputs, outputs, 1, activation)
        self.output = Conv(2 * outputs, outputs, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(torch.cat([self.after(pooling_pyramid(self.before(x))), self.bypass(x)], 1))
