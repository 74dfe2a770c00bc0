"""The papers' blocks, and the table that lets a setting such as `head_block=cot` choose one.

Zhao et al. (2024), "Improved Architecture and Training Strategies of YOLOv7 for Remote Sensing Image Object Detection".
Min et al. (2023), "YOLO-DCTI: Small Object Detection in Remote Sensing Base on Contextual Transformer Enhancement".
docs/papers.md lists where their text left a choice.

To add a block, write a module that takes `(channels, architecture)` and keeps its input's shape, and name it in
`BLOCKS`. The tests then check its shape, gradients, fusion and export.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skyspot.errors import SkyspotError
from skyspot.nn.layers import Conv
from skyspot.nn.mish import Mish
from skyspot.spec.architecture import Architecture


class SFC(Conv):
    """Stride-free convolution (Zhao, Eq. 1): Conv1×1([D00, D10, D01, D11]), where Dij = X[i::2, j::2].

    That is a 2×2 convolution of stride 2, which needs no copy of the input. It halves the size, so is not in `BLOCKS`.
    """

    def __init__(self, inputs: int, outputs: int, activation: str):
        super().__init__(inputs, outputs, 2, activation, stride=2)


class TurnedFilter(nn.Module):
    """R(f(R X) + R X) of Zhao's Eq. 2, where f is one 3×3 filter over the channels and the rows, or the columns.

    A one-channel filter on a turned tensor is slow everywhere. The same sums are an ordinary 3×1 or 1×3 convolution
    whose weights link each channel to its two neighbours, and that is how they run.
    """

    bands: Tensor
    fixed_kernel: Tensor | None
    fixed_bias: Tensor | None

    def __init__(self, channels: int, along_rows: bool):
        super().__init__()
        self.along_rows = along_rows
        self.weight = nn.Parameter(torch.empty(3, 3).uniform_(-1 / 3, 1 / 3))  # (channel offset, spatial offset)
        self.bias = nn.Parameter(torch.empty(1).uniform_(-1 / 3, 1 / 3))
        index = torch.arange(channels)
        bands = torch.stack([index[None] == index[:, None] + offset for offset in (-1, 0, 1)])
        self.register_buffer("bands", bands[..., None].float(), persistent=False)  # (3, outputs, inputs, 1)
        self.register_buffer("fixed_kernel", None)
        self.register_buffer("fixed_bias", None)

    def forward(self, x: Tensor) -> Tensor:
        kernel, bias = self._spread() if self.fixed_kernel is None else (self.fixed_kernel, self.fixed_bias)
        return F.conv2d(x, kernel, bias, padding=(1, 0) if self.along_rows else (0, 1))

    def fused(self) -> nn.Module:
        """Spread the weights once, so that an export holds a plain convolution, which can be put in 8 bits."""
        self.fixed_kernel, self.fixed_bias = self._spread()
        return self

    def _spread(self) -> tuple[Tensor, Tensor]:
        kernel = (self.bands * self.weight[:, None, None]).sum(0) + F.pad(self.bands[1], (1, 1))  # f, and + X
        return kernel.unsqueeze(3 if self.along_rows else 2), self.bias.repeat(len(kernel))


class CTA(nn.Module):
    """Convolutional triplet attention (Zhao, Eq. 2).

    X1 = R_H(Mish(f(R_H X) + R_H X));  X2 = R_W(Mish(f(R_W X) + R_W X));  X3 = Mish(f(X) + X)
    Y = Conv1×1([X1, X2, X3])
    """

    def __init__(self, channels: int, architecture: Architecture):
        super().__init__()
        self.rows = TurnedFilter(channels, along_rows=True)
        self.columns = TurnedFilter(channels, along_rows=False)
        self.plain = Conv(channels, channels, 3, "none")
        self.mish = Mish()
        self.output = Conv(3 * channels, channels, 1, architecture.activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.mish(torch.cat([self.rows(x), self.columns(x), self.plain(x) + x], 1)))


class CoT(nn.Module):
    """Contextual transformer (Zhao, Eq. 3; Min, Eqs. 1 to 3), after Li et al. (2021).

    K = Conv k×k(X);  V = Conv1×1(X);  T = Conv1×1(Conv1×1([K, X]));  D = T × V
    CoT: Y = K + D.  With `global_residual` and `local_fusion` it is Min's CoT-I: Y = X + (T + K) × V = X + D + K ⊙ V.
    """

    def __init__(self, channels: int, architecture: Architecture):
        super().__init__()
        self.kernel = architecture.cot_kernel
        self.attend = attend_locally if architecture.cot_form == "local" else attend_globally
        self.global_residual = architecture.global_residual
        self.local_fusion = architecture.local_fusion
        self.key = Conv(channels, channels, self.kernel, "relu", groups=4)
        self.value = Conv(channels, channels, 1, "none")
        self.mix = Conv(2 * channels, channels // 2, 1, "relu")
        self.logits = nn.Conv2d(channels // 2, self.kernel**2 * channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        key, value = self.key(x), self.value(x)
        dynamic = self.attend(self.logits(self.mix(torch.cat([key, x], 1))), value, self.kernel)
        y = dynamic + (key * value if self.local_fusion else key)
        return x + y if self.global_residual else y


def attend_locally(logits: Tensor, value: Tensor, kernel: int) -> Tensor:
    """D_i(p) = Σ_j softmax_j(T_ij(p)) · V_i(p + δ_j), over the k×k window in row order, with V zero outside the map.

    Channel j·C + i of `logits` holds T_ij. The softmax is written out over k² maps shaped like V, because a fifth axis
    makes PyTorch and OpenVINO rearrange the whole tensor twice.
    """
    height, width = value.shape[2:]
    by_offset = logits.chunk(kernel**2, 1)
    largest = reduce(torch.maximum, (logit.detach() for logit in by_offset))  # cancels out, and keeps exp() finite
    weights = [(logit - largest).exp() for logit in by_offset]
    padded = F.pad(value, (kernel // 2,) * 4)
    windows = (padded[:, :, y : y + height, x : x + width] for y, x in product(range(kernel), repeat=2))
    return reduce(torch.add, map(torch.mul, weights, windows)) / reduce(torch.add, weights)


def attend_globally(logits: Tensor, value: Tensor, kernel: int) -> Tensor:
    """D_i(p) = softmax_p(mean_j T_ij(p)) · V_i(p), over all positions of the map, so it depends on the map's size."""
    mean = logits.unflatten(1, (kernel**2, -1)).mean(1)
    return value * mean.flatten(2).softmax(2).reshape(value.shape)


BLOCKS: dict[str, Callable[[int, Architecture], nn.Module]] = {
    "none": lambda channels, architecture: nn.Identity(),
    "conv": lambda channels, architecture: Conv(channels, channels, 3, architecture.activation),
    "cta": CTA,
    "cot": CoT,
}


def build_block(name: str, channels: int, architecture: Architecture) -> nn.Module:
    if name not in BLOCKS:
        raise SkyspotError(f"There is no block named {name}.\nChoose one of: {', '.join(BLOCKS)}.")
    return BLOCKS[name](channels, architecture)
