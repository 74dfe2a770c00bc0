"""Muon (Jordan et al. 2024) for convolution kernels, and AdamW for all other parameters.

A kernel's gradient is dominated by a few directions. Muon evens them out before it steps, so the rarer ones are
learnt in a fraction of the steps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from skyspot.nn.devices import has_bfloat16
from skyspot.nn.graphs import Graphs, RecordingFailed

QUINTIC = (3.4445, -4.775, 2.0315)  # Jordan's polynomial, which moves every singular value towards 1
ITERATIONS = 3  # lifts a direction 40 times at most; more costs time and gains nothing
LARGE_KERNEL = 250_000  # weights
LARGE_KERNELS_MOVE_EVERY = 3
"""Steps. Moving them is most of the cost, and their momentum changes slowly, so they move seldom and far."""


class Muon(torch.optim.Optimizer):
    """Groups marked `kernels` take Muon's step, and `lr` is then that step's length as a share of the kernel's.

    Those kernels must feed a BatchNorm. Their length has no effect on the output then, so it is held fixed, which
    does the work of weight decay and keeps a rate's meaning the same for any pretrained weights.

    The caller keeps each group's `steps_taken`, as it does `lr`. On CUDA, it also keeps each gradient in one tensor.
    """

    def __init__(self, groups: list[dict[str, Any]], betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": 0.0, "betas": betas, "steps_taken": 0})
        self._graphs = Graphs(self.param_groups[0]["params"][0].device)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for index, group in enumerate(self.param_groups):
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            if not group["kernels"]:
                self._step_others(parameters, group)
            elif parameters:
                phase = group["steps_taken"] % LARGE_KERNELS_MOVE_EVERY
                work = partial(self._step_kernels, parameters, phase, group["betas"][0])
                rate = parameters[0].new_full((), group["lr"])
                try:
                    self._graphs.run((index, phase), work, rate)
                except RecordingFailed:
                    work(rate)

    def _step_kernels(self, kernels: list[Tensor], phase: int, momentum: float, rate: Tensor) -> None:
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["exp_avg"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels if kernel.grad is not None]
        means = [self.state[kernel]["exp_avg"] for kernel in kernels]
        torch._foreach_lerp_(means, gradients, 1 - momentum)
        for turn, (kernel, gradient, mean) in enumerate(zip(kernels, gradients, means, strict=True), phase):
            every = LARGE_KERNELS_MOVE_EVERY if kernel.numel() > LARGE_KERNEL else 1
            if turn % every == 0:
                nesterov = gradient.lerp_(mean, momentum)
                weights = kernel.permute(0, 2, 3, 1)  # the order in which a channels-last kernel lies in memory
                direction = orthogonalize(nesterov.permute(0, 2, 3, 1).flatten(1))
                length, share = weights.norm(), every / min(direction.shape) ** 0.5
                weights.addcmul_(direction.reshape(weights.shape), length * rate, value=-share)
                weights.mul_(length / weights.norm().clamp(min=1e-12))

    def _step_others(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        for parameter in parameters:
            if not self.state[parameter]:
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                self.state[parameter] = moments | {"step": parameter.new_zeros(())}
        means, squares, steps = ([self.state[p][key] for p in parameters] for key in ("exp_avg", "exp_avg_sq", "step"))
        adamw(
            parameters,
            [parameter.grad for parameter in parameters if parameter.grad is not None],
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )


def orthogonalize(matrix: Tensor) -> Tensor:
    """`matrix` with its singular vectors kept, and all but its faintest singular values brought near 1.

    The Newton-Schulz iteration runs on the small Gram matrix, so the wide one is multiplied only twice.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize(matrix.T).T
    matrix = matrix.to(torch.bfloat16 if has_bfloat16(matrix.device) else torch.float32)
    gram = matrix @ matrix.T
    total = gram.diagonal().float().sum().clamp(min=1e-24)
    gram = gram / total
    a, b, c = QUINTIC
    whitening = None
    for left in reversed(range(ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        whitening = factor * total.rsqrt() if whitening is None else factor @ whitening
        if left:
            gram = factor @ gram @ factor
    assert whitening is not None
    return whitening @ matrix
