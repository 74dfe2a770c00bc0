"""The `Runtime` that runs a network through PyTorch: on GPUs, and for weights that have no export yet."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from skyspot.errors import SkyspotError
from skyspot.nn.devices import autocast, compute_type, is_out_of_memory
from skyspot.nn.network import Network

log = logging.getLogger(__name__)

GPU_STREAMS = 16  # about half have tiles in a batch, while the rest copy the next or suppress what the last found
BATCH_PIXELS = 2 * 1536**2

Outputs = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class _Request:
    tile: Tensor  # (H, W, bands)
    min_score: float
    answer: Future[Outputs] = field(default_factory=Future)


class TorchRuntime:
    """Runs a fused copy of `network`, so later changes to its weights are not seen.

    Tiles of one size that arrive while the device is busy run as one batch. None ever waits for a batch to fill.
    """

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device = device
        self.streams = 1 if device.type == "cpu" else GPU_STREAMS  # PyTorch spreads one call over all cores itself
        self._network = network.fused().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in self._network.modules():
            if type(layer) is nn.Conv2d:  # or else autocast would convert these weights for every batch
                layer.to(compute_type(device))
        self._batch_pixels = BATCH_PIXELS
        self._waiting: list[_Request] = []
        self._lock = Lock()
        # One thread does all the computing: cuDNN keeps its plans by thread, and MPS is not safe to call from two.
        self._engine = ThreadPoolExecutor(1, "skyspot-device")
        self._copying = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, levels: np.ndarray) -> Outputs:
        return self.above(levels, min_score=0)

    def above(self, levels: np.ndarray, min_score: float) -> Outputs:
        request = _Request(self._upload(levels), min_score)
        with self._lock:
            self._waiting.append(request)
        self._engine.submit(self._serve)
        return request.answer.result()

    def _upload(self, levels: np.ndarray) -> Tensor:
        tile = torch.from_numpy(np.require(levels, requirements=["C_CONTIGUOUS", "WRITEABLE"]))
        if self._copying is not None:
            # The copy holds up this caller, but not the batch that is running. With no room, it is left for `_run`.
            # A new thread's current GPU is the first, and leaving the stream would take memory there.
            with torch.cuda.device(self.device), torch.cuda.stream(self._copying), suppress(torch.OutOfMemoryError):
                return tile.to(self.device)
        return tile

    def _serve(self) -> None:
        while batch := self._next_batch():
            try:
                for request, outputs in zip(batch, self._run(batch), strict=True):
                    request.answer.set_result(outputs)
            except Exception as error:  # it is raised in the callers' threads
                self._retry_or_fail(batch, error)

    def _next_batch(self) -> list[_Request]:
        """The oldest request, and as many more with a tile of its kind as fit."""
        with self._lock:
            if not self._waiting:
                return []
            first = self._waiting[0].tile
            alike = [one for one in self._waiting if (one.tile.shape, one.tile.dtype) == (first.shape, first.dtype)]
            batch = alike[: max(1, self._batch_pixels // first.shape[:2].numel())]
            self._waiting = [one for one in self._waiting if one not in batch]
        return batch

    @torch.inference_mode()
    def _run(self, batch: list[_Request]) -> list[Outputs]:
        # (B, H, W, bands) is channels-last already, so the permutation moves nothing.
        levels = torch.stack([request.tile.to(self.device) for request in batch]).permute(0, 3, 1, 2).float()
        with autocast(self.device):
            raw = self._network(levels)
        boxes, scores = self._network.decode(raw)
        too_low = torch.stack([tile < request.min_score for tile, request in zip(scores, batch, strict=True)])
        tiles, slots = (~too_low.all(2) | boxes.isnan().any(2)).nonzero(as_tuple=True)  # NaN is kept, to be noticed
        boxes, scores, tiles = (part.cpu().numpy() for part in (boxes[tiles, slots], scores[tiles, slots], tiles))
        return [(boxes[tiles == index], scores[tiles == index]) for index in range(len(batch))]

    def _retry_or_fail(self, batch: list[_Request], error: Exception) -> None:
        height, width, _ = batch[0].tile.shape
        if is_out_of_memory(error):
            if len(batch) > 1:
                log.info("The device is short of memory, so fewer tiles now run at once.")
                self._batch_pixels = len(batch) // 2 * height * width
                with self._lock:
                    self._waiting[:0] = batch
                return
            error = SkyspotError(
                f"{self.device} has too little memory for a tile of {width} x {height} px. "
                "Give a smaller --tile, or --device cpu."
            )
        for request in batch:
            request.answer.set_exception(error)
