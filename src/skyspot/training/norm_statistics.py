"""BatchNorm's running statistics, which follow a run's first batches closely.

At their own pace they take hundreds of steps to forget their start, so a short run's model would find nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class NormStatistics:
    """Does the averaging for the layers that train, since a CUDA graph would fix a layer's momentum for good."""

    def __init__(self, network: nn.Module) -> None:
        self._norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training]
        self._momenta = [norm.momentum or 0.0 for norm in self._norms]
        for norm in self._norms:
            norm.momentum = 1.0
        self.tensors = [norm.get_buffer(name) for norm in self._norms for name in ("running_mean", "running_var")]
        self._earlier = [torch.empty_like(tensor) for tensor in self.tensors]
        self.resume_at(0)

    def resume_at(self, step: int) -> None:
        """Note how many batches each layer had seen before this run, in the weights that it started from."""
        self._batches_before = [max(int(norm.get_buffer("num_batches_tracked")) - step, 0) for norm in self._norms]

    @contextmanager
    def updating(self, step: int) -> Iterator[None]:
        """Around that step's pass, which leaves in the layers its batch's statistics, or its last piece's."""
        torch._foreach_copy_(self._earlier, self.tensors)
        yield
        layers = zip(self._momenta, self._batches_before, strict=True)
        kept = [1 - max(momentum, (before + step + 1) ** -0.5) for momentum, before in layers]
        torch._foreach_lerp_(self.tensors, self._earlier, [share for share in kept for _ in range(2)])
