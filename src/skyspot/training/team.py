"""The processes that train one network together. A lone process is a team of one, and runs the same code."""

import atexit
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist

from skyspot.errors import SkyspotError
from skyspot.nn.devices import compute_type, pick_device
from skyspot.training.launch import OtherProcessFailed, Place, find_place

LONGEST_WAIT = timedelta(days=1)  # the others wait while the first validates; a process that ends is noticed at once
FAREWELL_S = 30


@dataclass(frozen=True)
class _Failure:
    message: str | None  # None after Ctrl-C


class Team:
    """Each process must make the same calls in the same order."""

    def __init__(self, place: Place, device: torch.device) -> None:
        self.place, self.device = place, device
        self._in_step = place.size > 1  # False while a call is under way, so also after one that failed
        self._tensor_backend = "nccl" if device.type == "cuda" else "gloo"
        if place.size > 1:
            _group("gloo")
            self._refuse_unlike_devices()
            _group(self._tensor_backend)

    def gather(self, value: object) -> list[Any]:
        """Every process's small value, by rank. If one has failed instead, all the others raise here."""
        if self.place.size == 1:
            return [value]
        values: list[Any] = [None] * self.place.size
        with self._talking():
            dist.all_gather_object(values, value, _group("gloo"))
            for rank, failure in enumerate(values):
                if isinstance(failure, _Failure):
                    if failure.message is None:
                        raise KeyboardInterrupt
                    raise OtherProcessFailed(f"Process {rank} of this run stopped: {failure.message}")
        return values

    def hand_out(self, value: object = None) -> Any:
        """The first process's value, which may be large."""
        self.gather(None)
        values = [value]
        with self._talking():
            dist.broadcast_object_list(values, 0, _group("gloo"))
        return values[0]

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its mean over the processes.

        Unlike under DistributedDataParallel, nothing is sent during the backward pass, so one process can repeat a
        pass that ran out of memory while the others wait.
        """
        in_memory_order = [tensor.as_strided((tensor.numel(),), (1,)) for tensor in tensors]
        flat = torch.cat(in_memory_order).div_(self.place.size)
        with self._talking():
            dist.all_reduce(flat, group=_group(self._tensor_backend))
        torch._foreach_copy_(in_memory_order, flat.split([tensor.numel() for tensor in tensors]))

    def report_failure(self, error: BaseException) -> None:
        """Stop the others at their next `gather`. If they are slow to come to one, they see this process end."""

        def report() -> None:
            message = str(error) if isinstance(error, SkyspotError) else repr(error)
            with suppress(SkyspotError, KeyboardInterrupt):
                self.gather(_Failure(None if isinstance(error, KeyboardInterrupt) else message))

        if self._in_step:
            reporter = threading.Thread(target=report, daemon=True)
            reporter.start()
            reporter.join(FAREWELL_S)

    def _refuse_unlike_devices(self) -> None:
        """float16's gradients are scaled and others' are not, and a process on a CPU would never answer NCCL."""
        kinds = self.gather(f"{self.device.type} in {str(compute_type(self.device)).removeprefix('torch.')}")
        for rank, kind in enumerate(kinds):
            if kind != kinds[0]:
                raise SkyspotError(
                    f"Process 0 computes on {kinds[0]}, and process {rank} on {kind}, so they cannot train together. "
                    "Check that PyTorch sees each machine's GPUs, and leave out those of another generation."
                )

    @contextmanager
    def _talking(self) -> Iterator[None]:
        self._in_step = False
        try:
            yield
        except RuntimeError as error:
            raise SkyspotError(
                f"Process {self.place.rank} lost touch with another process of this run ({error}).\n"
                "Launch them all again with --resume, to go on from the last checkpoint."
            ) from error
        self._in_step = True


@contextmanager
def join_team(device_name: str | None) -> Iterator[Team]:
    """Meet the other processes, if a launcher started any. All but the first keep their notices to themselves."""
    place, logger = find_place(), logging.getLogger("skyspot")
    team, level = Team(place, device_for(place, device_name)), logger.level
    if team.device.type == "cuda":
        torch.cuda.set_device(team.device)  # NCCL, pinned memory and compiled kernels all use the current device
    if not place.leads:
        logger.setLevel(logging.ERROR)
    try:
        yield team
    except BaseException as error:
        team.report_failure(error)
        raise
    finally:
        logger.setLevel(level)


def device_for(place: Place, name: str | None) -> torch.device:
    """Each of a machine's processes takes the GPU of its own index."""
    device = pick_device(name)
    if place.size == 1 or device.type == "cpu":
        return device
    if device.type == "cuda" and place.local_size == 1:
        return device
    if device.type != "cuda" or name not in (None, "cuda") or place.local_size > torch.cuda.device_count():
        raise SkyspotError(
            f"Several processes cannot train together on {device}: each needs a CUDA GPU of its own. "
            "Start one process for each GPU and leave out --device, or give --device cpu."
        )
    return torch.device("cuda", place.local_rank)


@cache
def _group(backend: str) -> Any:
    """Groups last as long as the process, since a launcher's store serves only one meeting."""
    if not dist.is_initialized():
        try:
            dist.init_process_group("gloo")
        except (RuntimeError, ValueError) as error:
            raise SkyspotError(
                f"The processes of this run could not meet: {error}\n"
                "Check the launcher's address and port, and name the network interface in GLOO_SOCKET_IFNAME."
            ) from error
        # A group's threads end only once nothing refers to it. One that outlives Python aborts the process.
        atexit.register(dist.destroy_process_group)
        atexit.register(_group.cache_clear)
    return dist.new_group(backend=backend, timeout=LONGEST_WAIT if backend == "gloo" else None)
