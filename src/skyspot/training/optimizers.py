"""The optimiser that a recipe names."""

import torch
from torch import Tensor

from skyspot.nn.fusion import convolutions_before_norms
from skyspot.nn.network import Network
from skyspot.spec.recipe import Recipe
from skyspot.training.muon import Muon

MUON_RATE = 6.0
"""Muon's step, as a share of a kernel's length, for each unit of the recipe's rate."""


def build_optimizer(network: Network, recipe: Recipe, pretrained: bool) -> torch.optim.Optimizer:
    """Convolution kernels decay; biases, BatchNorm and implicit vectors do not."""
    convolutions = [getattr(parent, name) for parent, name, _ in convolutions_before_norms(network)]
    kernels = {conv.weight for conv in convolutions if conv.groups == 1 and recipe.optimizer == "muon"}
    groups: dict[tuple[float, float, bool], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            rate = recipe.rate * (recipe.pretrained_rate if pretrained and name.startswith("backbone.") else 1)
            decay = recipe.weight_decay if name.endswith("weight") and parameter.ndim > 1 else 0.0
            key = (MUON_RATE * rate, 0.0, True) if parameter in kernels else (rate, decay, False)
            groups.setdefault(key, []).append(parameter)
    listed = [
        {"params": group, "full_rate": rate, "weight_decay": decay, "kernels": of_kernels}
        for (rate, decay, of_kernels), group in groups.items()
    ]
    if recipe.optimizer == "muon":
        return Muon(listed, betas=(recipe.momentum, 0.99))
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(listed, momentum=recipe.momentum, nesterov=True)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(listed, betas=(recipe.momentum, 0.999), fused=True)
