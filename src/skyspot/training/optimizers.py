"""The optimiser that a recipe names."""

import torch
from torch import Tensor

from skyspot.nn.network import Network
from skyspot.spec.recipe import Recipe


def build_optimizer(network: Network, recipe: Recipe, pretrained: bool) -> torch.optim.Optimizer:
    """Convolution kernels decay; biases, BatchNorm and implicit vectors do not."""
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            rate = recipe.rate * (recipe.pretrained_rate if pretrained and name.startswith("backbone.") else 1)
            decay = recipe.weight_decay if name.endswith("weight") and parameter.ndim > 1 else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    listed = [{"params": group, "full_rate": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(listed, momentum=recipe.momentum, nesterov=True)
    adam = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return adam(listed, betas=(recipe.momentum, 0.999), fused=True)
