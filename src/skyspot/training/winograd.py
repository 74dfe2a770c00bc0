"""3×3 convolutions from a quarter of the multiplications: Winograd's F(4×4, 3×3), after Lavin and Gray (2016).

They are most of a step's time in float32, and PyTorch computes them directly on the CPU. Here each 6×6 tile of the map
and each kernel is turned into 36 numbers, whose products give a 4×4 tile of the output. Summed over channels, those
are 36 matrix products. The result differs from the direct one by under 1 part in 10,000.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from skyspot.nn.devices import compute_type

FEWEST_CHANNELS = 64  # with fewer, turning the tiles costs more than the products save


def _along_both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


# The paper's Bᵀ, G and Aᵀ, for tiles that are flattened.
FROM_TILE = _along_both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
FROM_KERNEL = _along_both_axes([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24**2
FROM_FLIPPED_KERNEL = FROM_KERNEL.flip(1)
TO_TILE = _along_both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def fast_convolutions(device: torch.device) -> AbstractContextManager[object]:
    """A context that takes this way on the CPUs where it has been seen to pay: those whose best is AVX2."""
    pays = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return Winograd() if pays and compute_type(device) == torch.float32 else nullcontext()


class Winograd(TorchFunctionMode):
    """Inside it, each `nn.Conv2d` that would gain takes this way, forwards and backwards."""

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: tuple = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if function is F.conv2d and args[3:] == ((1, 1), (1, 1), (1, 1), 1):  # stride, padding, dilation, groups
            x, kernels, bias = args[:3]
            if bias is None and kernels.shape[2:] == (3, 3) and x.dtype == torch.float32 and _gains(x, kernels):
                return _Convolution.apply(x, kernels)
        return function(*args, **kwargs or {})


def _gains(x: Tensor, kernels: Tensor) -> bool:
    """Most of the gain is in the backward pass. To repay turning the kernels, a batch needs a cell per channel."""
    return kernels.requires_grad and FEWEST_CHANNELS <= min(kernels.shape[:2]) <= x[:, 0].numel()


class _Convolution(torch.autograd.Function):
    """Autograd could derive `backward`, but it would keep the tiles, and be slow to add overlapping ones together."""

    @staticmethod
    def forward(context: Any, x: Tensor, kernels: Tensor) -> Tensor:
        context.save_for_backward(x, kernels)
        return _join(_turn(FROM_TILE, _cut(x, margin=1)) @ _turn(FROM_KERNEL, _by_cell(kernels)).mT, x.shape)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor]:
        """Both gradients are convolutions of the output's, so they share its tiles."""
        (x, kernels), tiles = context.saved_tensors, _turn(FROM_TILE, _cut(gradients[0], margin=1))
        products = tiles.mT @ _turn(TO_TILE.T, _cut(x, margin=0))
        by_kernels = _turn(FROM_FLIPPED_KERNEL.T, products.transpose(0, 1)).unflatten(0, (3, 3)).permute(2, 3, 0, 1)
        if not context.needs_input_grad[0]:
            return None, by_kernels
        return _join(tiles @ _turn(FROM_FLIPPED_KERNEL, _by_cell(kernels)), x.shape), by_kernels


def _cut(x: Tensor, margin: int) -> Tensor:
    """A map as (tiles, cells, channels): squares of 4 cells a side, each with a margin around it."""
    height, width = x.shape[2:]
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, margin, margin + -width % 4, margin, margin + -height % 4))
    side = 4 + 2 * margin
    return padded.unfold(1, side, 4).unfold(2, side, 4).movedim(3, 5).reshape(-1, side**2, x.shape[1])


def _turn(matrix: Tensor, tiles: Tensor) -> Tensor:
    """From (tiles, cells, channels) to (rows of `matrix`, tiles, channels)."""
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles).transpose(0, 1)


def _by_cell(kernels: Tensor) -> Tensor:
    """(outputs, 9, inputs), which `_turn` takes as it does tiles."""
    return kernels.permute(0, 2, 3, 1).flatten(1, 2)


def _join(products: Tensor, shape: torch.Size) -> Tensor:
    """From (36, tiles, channels) to a channels-last map with the batch, height and width of `shape`."""
    batch, _, height, width = shape
    tiles = _turn(TO_TILE, products.transpose(0, 1)).view(4, 4, batch, -(height // -4), -(width // -4), -1)
    cells = tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
    return cells[:, :height, :width].permute(0, 3, 1, 2).clone(memory_format=torch.channels_last)
