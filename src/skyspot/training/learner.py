"""A network that learns from batches: its optimiser, and the moving average of its weights that is shipped."""

import copy
import math
import statistics
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from skyspot.errors import SkyspotError
from skyspot.nn.network import Network
from skyspot.spec.recipe import Recipe
from skyspot.training.backward import Backward
from skyspot.training.batches import Batch
from skyspot.training.norm_statistics import NormStatistics
from skyspot.training.optimizers import build_optimizer
from skyspot.training.team import Team

MOST_BAD_STEPS = 10


class Learner:
    def __init__(self, network: Network, recipe: Recipe, team: Team, pretrained: bool) -> None:
        if pretrained:
            network.freeze()
        self.network = network.to(team.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average: Network = copy.deepcopy(self.network).eval()
        self.recipe, self.team, self.device = recipe, team, team.device
        self.step = 0
        self._backward = Backward(self.network, team)
        self._optimizer = build_optimizer(self.network, recipe, pretrained)
        self._moving, self._averaged = _changing_tensors(self.network), _changing_tensors(self.average)
        self._counts, self._averaged_counts = _counters(self.network), _counters(self.average)
        self._statistics = NormStatistics(self.network)
        self._bad_steps = 0

    @property
    def is_settled(self) -> bool:
        """Whether the optimiser has just stepped. Summed gradients are not saved, so only then may a run pause."""
        return self.step > 0 and self.step % self.recipe.accumulate == 0

    def learn(self, batch: Batch, rate_share: float) -> dict[str, float]:
        """Take one step with the team, on this process's part. Returns its losses by name; none if it was skipped."""
        with self._statistics.updating(self.step):
            losses = self._backward(batch)
        self.step += 1
        reports = self.team.gather((losses, () if math.isfinite(sum(losses.values())) else batch.images))
        if suspects := {name for _, names in reports for name in names}:
            self._skip(suspects)
            return {}
        self._bad_steps = 0
        if self.is_settled:
            self._update_weights(rate_share)
            self._update_average()
        return {name: statistics.fmean(each[name] for each, _ in reports) for name in losses}

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs to go on exactly, between two optimiser steps."""
        tensors = {f"network.{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"average.{name}": tensor for name, tensor in self.average.state_dict().items()}
        for index, slots in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in slots.items()}
        return tensors | {"step": torch.tensor(self.step)}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        def below(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}

        self.network.load_state_dict(below("network."))
        self.average.load_state_dict(below("average."))
        parameters = [parameter for group in self._optimizer.param_groups for parameter in group["params"]]
        for name, tensor in below("optimizer.").items():
            index, slot = name.split(".")
            parameter = parameters[int(index)]
            # Fused optimisers walk memory in order, so each moment must be laid out like its parameter.
            laid_out = torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.to(self.device, copy=True)
            self._optimizer.state[parameter][slot] = laid_out
        self.step = int(tensors["step"])
        self._statistics.resume_at(self.step)

    def _update_weights(self, rate_share: float) -> None:
        if self.team.place.size > 1:
            self.team.average([*self._backward.gradients, *self._statistics.tensors])
        for group in self._optimizer.param_groups:
            group["lr"] = group["full_rate"] * rate_share
            group["steps_taken"] = self.step // self.recipe.accumulate
        self._backward.scaler.step(self._optimizer)
        self._backward.scaler.update()
        self._backward.clear()

    @torch.no_grad()
    def _update_average(self) -> None:
        updates = self.step // self.recipe.accumulate
        decay = self.recipe.ema_decay * (1 - math.exp(-updates / self.recipe.ema_ramp_steps))
        torch._foreach_lerp_(self._averaged, self._moving, 1 - decay)
        torch._foreach_copy_(self._averaged_counts, self._counts)

    @torch.no_grad()
    def _skip(self, images: Iterable[str]) -> None:
        self._backward.clear()
        self._bad_steps += 1
        if self._bad_steps >= MOST_BAD_STEPS:
            names = ", ".join(sorted(images))
            raise SkyspotError(
                f"The loss has not been finite for {MOST_BAD_STEPS} steps. The last batch came from: {names}.\n"
                f"Check those images for extreme values, or try --set rate={self.recipe.rate / 4:g}."
            )
        for statistic, averaged in zip(self.network.buffers(), self.average.buffers(), strict=True):
            statistic.copy_(averaged)  # BatchNorm has taken in the bad batch already


def _changing_tensors(network: Network) -> list[Tensor]:
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return [*parameters, *(buffer for buffer in network.buffers() if buffer.is_floating_point())]


def _counters(network: Network) -> list[Tensor]:
    return [buffer for buffer in network.buffers() if not buffer.is_floating_point()]
