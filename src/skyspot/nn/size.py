"""How large a network is, and how much arithmetic it does."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from skyspot.nn.network import Network
from skyspot.spec.architecture import Architecture
from skyspot.spec.metadata import QUOTED_SIDE_PX, Size


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def measure_size(architecture: Architecture, classes: int, bands: int = 3, side_px: int = QUOTED_SIDE_PX) -> Size:
    """For one square input. Works on shapes alone, so it allocates and computes next to nothing."""
    with torch.device("meta"):
        network = Network(architecture, classes, bands)
        fused = network.fused()
        with FlopCounterMode(display=False) as counter:
            fused(torch.empty(1, bands, side_px, side_px))
    return Size(count_parameters(network), count_parameters(fused), counter.get_total_flops() / 1e9)
