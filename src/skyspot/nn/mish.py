"""Mish, x·tanh(ln(1 + eˣ)), at a cost that training on a CPU can bear."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Mish(nn.Module):
    """PyTorch's Mish takes half of a CPU training step. bfloat16 has only 65,536 values, so those are looked up."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype == torch.bfloat16 and x.device.type == "cpu":
            return _TabulatedMish.apply(x)
        return F.mish(x)


class _TabulatedMish(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return _look_up(_tables()[0], x)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _look_up(_tables()[1], context.saved_tensors[0]).mul_(gradients[0])


@cache
def _tables() -> tuple[Tensor, Tensor]:
    """Mish and its slope at every bfloat16 value, indexed by that value's bits."""
    x = torch.arange(2**16).to(torch.uint16).view(torch.bfloat16).float()
    gate = F.softplus(x).tanh()
    return (x * gate).bfloat16(), (gate + x * x.sigmoid() * (1 - gate.square())).bfloat16()


def _look_up(table: Tensor, x: Tensor) -> Tensor:
    """Work in memory order, so that a channels-last map stays so."""
    indices = x.view(torch.uint16).int()
    result = torch.empty_like(indices, dtype=table.dtype)
    size = (x.numel(),)
    torch.index_select(table, 0, indices.as_strided(size, (1,)), out=result.as_strided(size, (1,)))
    return result
