"""From a batch to gradients, in the way that suits the device."""

import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from skyspot.errors import SkyspotError
from skyspot.nn.devices import autocast, compute_type, is_out_of_memory
from skyspot.nn.network import Network
from skyspot.nn.slots import RawOutput
from skyspot.training.batches import Batch
from skyspot.training.criterion import build_criterion
from skyspot.training.targets import Targets
from skyspot.training.team import Team
from skyspot.training.winograd import fast_convolutions

logger = logging.getLogger(__name__)


class Backward:
    """Adds a batch's gradients to the network's. Their mean over the team is then the whole batch's gradient.

    Attributes:
        scaler: Has enlarged the gradients, where they would vanish in float16.
    """

    def __init__(self, network: Network, team: Team) -> None:
        self._network, self._device, self._processes = network, team.device, team.place.size
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=compute_type(team.device) == torch.float16)
        self._criterion = build_criterion(network)
        self._forward: Callable[[Tensor], RawOutput] = network
        self._pieces = 1
        self._may_compile = True

    def __call__(self, batch: Batch) -> dict[str, float]:
        """Returns the losses by name."""
        while True:
            try:
                return self._run(batch)
            except Exception as error:
                self._fall_back(error, len(batch))
            self._network.zero_grad()  # part of the failed pass may be in them

    def compile(self, graphs: bool) -> None:
        """Fuse the network's kernels from the next batch on, once at most.

        Args:
            graphs: Replay them as CUDA graphs too. Those reuse their memory, so gradients cannot be summed.
        """
        if self._may_compile:
            self._may_compile = False
            logger.info("Compiling the network, which may take a few minutes.")
            torch.compiler.reset()  # the networks of earlier runs count towards its limit
            self._forward = torch.compile(self._network, mode="reduce-overhead" if graphs else None, dynamic=False)

    def _fall_back(self, error: Exception, crops: int) -> None:
        if self._forward is not self._network:  # compiling needs Triton and a C compiler, and takes more memory
            logger.warning("Going on without compiling, which failed: %s", str(error).strip().partition("\n")[0])
            self._forward = self._network
            torch.compiler.reset()
        elif not is_out_of_memory(error):
            raise error
        elif self._pieces < crops:
            self._pieces, self._may_compile = min(2 * self._pieces, crops), False
            logger.warning("The device is short of memory, so each batch now runs in %d pieces.", self._pieces)
        else:
            raise SkyspotError(
                f"{self._device} has too little memory for one crop. Lower --set crop_px, or choose a smaller --model."
            ) from error

    def _run(self, batch: Batch) -> dict[str, float]:
        losses: dict[str, float] = {}
        for piece in range(self._pieces):
            rows = slice(piece, None, self._pieces)
            levels, targets = self._upload(batch, rows)
            # The anchored losses grow with the batch, as YOLOv7's does. The anchor-free one is a mean.
            weight = self._processes if self._network.architecture.anchored else len(levels) / len(batch)
            with autocast(self._device), fast_convolutions(self._device):
                raw = self._forward(levels)
            terms = self._criterion(raw, targets)
            weighted = weight * torch.stack(list(terms.values()))
            # Read before the backward pass is queued, so that a GPU works on that while the next batch is prepared.
            for name, value in zip(terms, weighted.tolist(), strict=True):
                losses[name] = losses.get(name, 0) + value
            self.scaler.scale(weighted.sum()).backward()
        return losses

    def _upload(self, batch: Batch, rows: slice) -> tuple[Tensor, Targets]:
        def send(array: np.ndarray) -> Tensor:
            tensor = torch.from_numpy(np.ascontiguousarray(array[rows]))
            if self._device.type == "cuda":
                return tensor.pin_memory().to(self._device, non_blocking=True)
            return tensor.to(self._device)

        angles = None if batch.angles is None else send(batch.angles)
        targets = Targets(send(batch.boxes), send(batch.labels), send(batch.background), angles, send(batch.visible))
        return send(batch.pixels).permute(0, 3, 1, 2).float(), targets
