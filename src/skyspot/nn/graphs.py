"""CUDA graphs. A fast GPU runs a small kernel sooner than Python can launch the next; a graph launches all at once."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from threading import Lock
from typing import Any, NamedTuple

import torch
from torch import Tensor

log = logging.getLogger(__name__)

MOST_GRAPHS = 32  # even, since a training step takes two

_recording = Lock()  # a process can record only one graph at a time


class RecordingFailed(Exception):
    """None of the work was done. Graphs are given up, so it can be tried again."""


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Any


class Graphs:
    """Runs work that repeats. On CUDA, its kernels are recorded after `plain_runs`, and replayed from then on.

    Recorded work must not read a value back from the device or send one to it, and the tensors that it uses besides
    its inputs must stay where they are. The graphs share their memory, so use each output before running other work.
    """

    def __init__(self, device: torch.device, plain_runs: int = 1) -> None:
        self._device, self._plain_runs = device, plain_runs
        self._runs: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._pool: Any = None
        self.active = device.type == "cuda"

    def run[T](self, kind: Hashable | None, work: Callable[..., T], *inputs: Tensor) -> T:
        """`work(*inputs)`. Calls of one `kind` must launch the same kernels; those of None are never recorded."""
        if kind not in self._recordings:
            self._runs[kind] += 1
            if kind is None or self._runs[kind] <= self._plain_runs or not self._may_record():
                return self._launch(work, *inputs)
            try:
                self._recordings[kind] = self._record(work, [tensor.clone() for tensor in inputs])
            except Exception as error:  # a user's block may do anything
                # Where a recording breaks, PyTorch 2.11 leaves its allocator in the middle of it.
                with suppress(RuntimeError):
                    torch._C._cuda_endAllocateToPool(self._device.index or 0, self._pool)
                self.give_up(error)
                raise RecordingFailed from error
        recording = self._recordings[kind]
        for place, tensor in zip(recording.inputs, inputs, strict=True):
            place.copy_(tensor)
        recording.graph.replay()
        return recording.output

    def give_up(self, error: Exception) -> None:
        """Free the graphs' memory, and record no more."""
        log.warning("Going on more slowly, without CUDA graphs: %s", str(error).strip().partition("\n")[0])
        self.forget()
        self.active = False

    def forget(self) -> None:
        self._recordings.clear()
        self._runs.clear()

    def _may_record(self) -> bool:
        if self.active and not self._recordings:
            # Graphs keep their memory for themselves, so as much again must be left for all other work.
            self.active = torch.cuda.mem_get_info(self._device)[0] > torch.cuda.memory_reserved(self._device)
            self._pool = torch.cuda.graph_pool_handle()
        return self.active and len(self._recordings) < MOST_GRAPHS

    def _launch[T](self, work: Callable[..., T], *inputs: Tensor) -> T:
        """On the stream that records too, since autograd and cuBLAS tie their state to the stream of its first use."""
        if self._stream is None:
            return work(*inputs)
        callers = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(callers)
        try:
            with torch.cuda.stream(self._stream):
                return work(*inputs)
        finally:
            callers.wait_stream(self._stream)

    def _record(self, work: Callable[..., object], inputs: list[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        # Other threads go on copying to and from the device meanwhile. A recording that fails leaves its stream the
        # current one, which the outer context undoes.
        with (
            _recording,
            torch.cuda.stream(torch.cuda.current_stream(self._device)),
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            return _Recording(graph, inputs, work(*inputs))
