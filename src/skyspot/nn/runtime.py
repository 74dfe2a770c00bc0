"""The `Runtime` that runs a network through PyTorch: on GPUs, and for weights that have no export yet."""

import logging
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from skyspot.errors import SkyspotError
from skyspot.nn.devices import autocast, compute_type, is_out_of_memory, upload
from skyspot.nn.graphs import Graphs, RecordingFailed
from skyspot.nn.network import Network

log = logging.getLogger(__name__)

GPU_STREAMS = 12  # some have tiles in a batch, while the rest copy the next or suppress what the last found
GPU_READERS = 8
BATCH_PIXELS = 2 * 1536**2
PLAIN_RUNS = 8  # of one size of batch, before it is recorded: that takes about as long as they do

Outputs = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class _Request:
    tile: Tensor  # (H, W, bands)
    answer: Future[tuple[Tensor, Tensor, torch.cuda.Event | None]] = field(default_factory=Future)
    """The tile's part of what `_infer` gives, and the event after which that is ready."""


class TorchRuntime:
    """Runs a fused copy of `network`, so later changes to its weights are not seen.

    Tiles of one size that arrive while the device is busy run as one batch. None ever waits for a batch to fill.
    """

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device = device
        # PyTorch spreads one call over all the CPU's cores itself.
        self.streams, self.readers = (1, 0) if device.type == "cpu" else (GPU_STREAMS, GPU_READERS)
        self._network = network.fused().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for layer in self._network.modules():
            if type(layer) is nn.Conv2d:  # or else autocast would convert these weights for every batch
                layer.to(compute_type(device))
        self._batch_pixels = BATCH_PIXELS
        self._waiting: list[_Request] = []
        self._lock = Lock()
        self._engine = _engine_of(device, os.getpid())
        self._graphs = Graphs(device, PLAIN_RUNS)
        self._copying = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        self._running: torch.cuda.Event | None = None

    def __call__(self, levels: np.ndarray) -> Outputs:
        return self.above(levels, min_score=0)

    def above(self, levels: np.ndarray, min_score: float) -> Outputs:
        request = _Request(self._send(levels))
        with self._lock:
            self._waiting.append(request)
        self._engine.submit(self._serve)
        rows, best, ready = request.answer.result()
        if ready is None:
            found = self._engine.submit(_fetch, rows, best, min_score).result()
        else:
            ready.synchronize()
            with self._beside_the_network():
                found = _fetch(rows, best, min_score)
        return found[:, : -self._network.classes], found[:, -self._network.classes :]

    def _send(self, levels: np.ndarray) -> Tensor:
        if self._copying is not None:
            with self._beside_the_network(), suppress(torch.OutOfMemoryError):  # with no room, it is left for `_run`
                tile = upload(levels, self.device)
                self._copying.synchronize()
                return tile
        return upload(levels, torch.device("cpu"))

    @contextmanager
    def _beside_the_network(self) -> Iterator[None]:
        """Work that holds up this thread, but not the batch that is running."""
        # A new thread's current GPU is the first, and leaving the stream would take memory there.
        with torch.cuda.device(self.device), torch.cuda.stream(self._copying):
            yield

    def _serve(self) -> None:
        while batch := self._next_batch():
            try:
                self._run(batch)
            except Exception as error:
                self._retry_or_fail(batch, error)

    def _retry_or_fail(self, batch: list[_Request], error: Exception) -> None:
        try:
            self._make_room(batch, error)
        except Exception as failure:  # it is raised in the callers' threads
            for request in batch:
                request.answer.set_exception(failure)
        else:
            with self._lock:
                self._waiting[:0] = batch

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
    def _run(self, batch: list[_Request]) -> None:
        tiles = torch.stack([request.tile.to(self.device) for request in batch])
        # The next replay of a graph overwrites its outputs.
        rows, best = (part.clone() for part in self._graphs.run((tiles.shape, tiles.dtype), self._infer, tiles))
        earlier = self._running
        if self.device.type == "cuda":
            self._running = torch.cuda.Event(blocking=True)
            self._running.record()
        if earlier is not None:  # with one batch queued behind another, the device never waits, and tiles can gather
            earlier.synchronize()
        for request, own_rows, own_best in zip(batch, rows, best, strict=True):
            request.answer.set_result((own_rows, own_best, self._running))

    def _infer(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        """(B, slots, fields) each slot's box and then its scores, and (B, slots) its best score."""
        with autocast(self.device):
            raw = self._network(tiles.permute(0, 3, 1, 2).float())  # channels-last already, so nothing moves
        boxes, scores = self._network.decode(raw)
        rows = torch.cat([boxes, scores], 2)
        return rows, scores.amax(2).masked_fill(rows.isnan().any(2), torch.inf)  # NaN is kept, to be noticed

    def _make_room(self, batch: list[_Request], error: Exception) -> None:
        """Raises, unless the batch is worth another try."""
        height, width, _ = batch[0].tile.shape
        if isinstance(error, RecordingFailed):
            return
        if not is_out_of_memory(error):
            raise error
        if self._graphs.active:
            self._graphs.give_up(error)
        elif len(batch) > 1:
            log.info("The device is short of memory, so fewer tiles now run at once.")
            self._batch_pixels = len(batch) // 2 * height * width
        else:
            raise SkyspotError(
                f"{self.device} has too little memory for a tile of {width} x {height} px. "
                "Give a smaller --tile, or --device cpu."
            )


def _fetch(rows: Tensor, best: Tensor, min_score: float) -> np.ndarray:
    return rows[best >= min_score].cpu().numpy()


@cache
def _engine_of(device: torch.device, _process: int) -> ThreadPoolExecutor:
    """One thread does all of a device's computing: cuDNN keeps its plans by thread, and MPS is not safe from two."""
    index = (device.index or 0) if device.type == "cuda" else -1  # which selects nothing
    return ThreadPoolExecutor(1, "skyspot-device", torch.cuda.set_device, (index,))
