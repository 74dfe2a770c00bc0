"""From a batch to gradients, in the way that suits the device."""

import logging
from functools import partial

import torch
from torch import Tensor

from skyspot.errors import SkyspotError
from skyspot.nn.devices import autocast, compute_type, is_out_of_memory, upload
from skyspot.nn.graphs import Graphs, RecordingFailed
from skyspot.nn.network import Network
from skyspot.training.batches import Batch
from skyspot.training.criterion import build_criterion
from skyspot.training.targets import Targets
from skyspot.training.team import Team
from skyspot.training.winograd import fast_convolutions

logger = logging.getLogger(__name__)

PADDED_OBJECTS = (32, 64, 128, 256, 512)
"""In one crop. Each size has CUDA graphs of its own. Beyond the last, padding would cost more than graphs save."""


class Backward:
    """Adds a batch's gradients to the network's. Their mean over the team is then the whole batch's gradient.

    Attributes:
        scaler: Has enlarged the gradients, where they would vanish in float16.
    """

    def __init__(self, network: Network, team: Team) -> None:
        self._network, self._device, self._processes = network, team.device, team.place.size
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=compute_type(team.device) == torch.float16)
        self._parameters = list(network.parameters())
        self._criterion = build_criterion(network)
        self._graphs = Graphs(team.device)
        self._gradients_must_stay = self._graphs.active  # where they are, for the optimiser's graphs too
        self._pieces = 1
        self._shape: tuple[int, ...] = ()

    def __call__(self, batch: Batch) -> dict[str, float]:
        """Returns the losses by name."""
        if batch.pixels.shape != self._shape:  # crops only grow
            self._shape = batch.pixels.shape
            self._graphs.forget()
        while True:
            try:
                return self._run(batch)
            except RecordingFailed:
                pass
            except Exception as error:
                self._fall_back(error, len(batch))
            self.clear()  # part of the failed pass may be in them

    @property
    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self._parameters if parameter.grad is not None]

    def clear(self) -> None:
        if not self._gradients_must_stay:
            self._network.zero_grad()
        elif gradients := self.gradients:
            torch._foreach_zero_(gradients)

    def _fall_back(self, error: Exception, crops: int) -> None:
        if not is_out_of_memory(error):
            raise error
        if self._graphs.active:
            self._graphs.give_up(error)
        elif self._pieces < crops:
            self._pieces = min(2 * self._pieces, crops)
            logger.warning("The device is short of memory, so each batch now runs in %d pieces.", self._pieces)
        else:
            raise SkyspotError(
                f"{self._device} has too little memory for one crop. Lower --set crop_px, or choose a smaller --model."
            ) from error

    def _run(self, batch: Batch) -> dict[str, float]:
        roomy = [objects for objects in PADDED_OBJECTS if objects >= batch.labels.shape[1]]
        fixed_shapes = self._graphs.active and bool(roomy)
        if fixed_shapes:
            batch = batch.padded_to(roomy[0])
        arrays = [batch.pixels, batch.boxes, batch.labels, batch.background, batch.visible]
        arrays += [] if batch.angles is None else [batch.angles]
        kinds = [(half, batch.labels.shape) if fixed_shapes else None for half in range(2)]

        losses: dict[str, float] = {}
        for piece in range(self._pieces):
            tensors = [upload(array[piece :: self._pieces], self._device) for array in arrays]
            # The anchored losses grow with the batch, as YOLOv7's does. The anchor-free one is a mean.
            weight = self._processes if self._network.architecture.anchored else len(tensors[0]) / len(batch)
            names, terms = self._graphs.run(kinds[0], partial(self._forward, weight, fixed_shapes), *tensors)
            # Read before the backward pass is queued, so that a GPU works on that while the next batch is prepared.
            for name, value in zip(names, terms.tolist(), strict=True):
                losses[name] = losses.get(name, 0) + value
            self._graphs.run(kinds[1], partial(self._backward, terms))
        return losses

    def _forward(
        self,
        weight: float,
        fixed_shapes: bool,
        pixels: Tensor,
        boxes: Tensor,
        labels: Tensor,
        background: Tensor,
        visible: Tensor,
        angles: Tensor | None = None,
    ) -> tuple[list[str], Tensor]:
        with autocast(self._device), fast_convolutions(self._device):
            raw = self._network(pixels.permute(0, 3, 1, 2).float())
        terms = self._criterion(raw, Targets(boxes, labels, background, angles, visible, fixed_shapes))
        return list(terms), weight * torch.stack(list(terms.values()))

    def _backward(self, terms: Tensor) -> None:
        self.scaler.scale(terms.sum()).backward()
