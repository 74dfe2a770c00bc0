"""The `Runtime` that runs a network through PyTorch: on GPUs, and for weights that have no export yet."""

import numpy as np
import torch

from skyspot.nn.devices import autocast
from skyspot.nn.network import Network


class TorchRuntime:
    """Runs a fused copy of `network`, so later changes to its weights are not seen."""

    streams = 1  # PyTorch spreads one call over all cores itself

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device = device
        self._network = network.fused().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # An (H, W, bands) array is channels-last already, so the permutation moves nothing.
        batch = torch.tensor(np.ascontiguousarray(levels), device=self.device)[None].permute(0, 3, 1, 2).float()
        with autocast(self.device):
            raw = self._network(batch)
        boxes, scores = self._network.decode(raw)
        return boxes[0].cpu().numpy(), scores[0].cpu().numpy()
