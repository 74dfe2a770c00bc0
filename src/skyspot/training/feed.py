"""The batches that this process learns from: drawn as needed on a CPU, and ahead by other processes for a GPU."""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory, gettempdir
from typing import Self

from skyspot.errors import SkyspotError
from skyspot.sampling.sampler import Sampler
from skyspot.spec.settings import FalseAlarm
from skyspot.training import crop_worker
from skyspot.training.batches import Batch, collate
from skyspot.training.launch import Place

MOST_WORKERS = 12


def count_workers(device_type: str, place: Place) -> int:
    """None where the network itself needs the cores. Otherwise, this process's share of them, less one for itself."""
    if device_type == "cpu":
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // place.local_size - 1, MOST_WORKERS))


class Feed:
    """This process's part of each batch, drawn when it is asked for."""

    def __init__(self, sampler: Sampler, place: Place) -> None:
        recipe = sampler.recipe.model_copy(update={"batch": place.share_of(sampler.batch_size)})
        self._own_sampler, self._place = partial(Sampler, sampler.store, recipe, sampler.seed), place

    def start(self, step: int, false_alarms: Sequence[FalseAlarm] = ()) -> None:
        """Go on from `step`, with these false alarms."""
        self._batches = self._draw_all(
            count(step * self._place.size + self._place.rank, self._place.size), false_alarms
        )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Batch:
        return next(self._batches)

    def _draw_all(self, draws: Iterator[int], false_alarms: Sequence[FalseAlarm]) -> Iterator[Batch]:
        return map(collate, map(self._own_sampler(false_alarms).batch, draws))


@contextmanager
def open_feed(sampler: Sampler, place: Place, device_type: str) -> Iterator[Feed]:
    """The feed that suits the device. The number of workers changes nothing in the batches."""
    workers = count_workers(device_type, place)
    with ExitStack() as resources:
        yield _WorkerFeed(sampler, place, workers, resources) if workers else Feed(sampler, place)


class _WorkerFeed(Feed):
    """Draws ahead in other processes, with a thread to wait on each."""

    def __init__(self, sampler: Sampler, place: Place, workers: int, resources: ExitStack) -> None:
        super().__init__(sampler, place)
        self._workers, self._alarms_version = workers, 0
        self._ahead: list[Future[Batch]] = []
        deque(sampler.store.fill(), maxlen=0)  # or else each worker would cache the rest for itself
        try:
            scratch = TemporaryDirectory(prefix="skyspot-", ignore_cleanup_errors=True)
            self._folder = Path(resources.enter_context(scratch))
            crop_worker.share_sampler(self._own_sampler(), self._folder)
        except OSError as error:
            raise SkyspotError(
                f"The decoded images could not be written to {gettempdir()}: {error.strerror}. "
                "Lower --set cache_mb, or name another folder in TMPDIR."
            ) from error
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self._threads = ThreadPoolExecutor(workers, "skyspot-crops")
        resources.callback(self._threads.shutdown, cancel_futures=True)
        for _ in range(workers):
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", crop_worker.__name__, self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
                # Out of reach of Ctrl-C, also while it starts. Windows ignores the first, and alone has the second.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            self._idle.put(resources.enter_context(worker))
            resources.callback(worker.kill)

    def _draw_all(self, draws: Iterator[int], false_alarms: Sequence[FalseAlarm]) -> Iterator[Batch]:
        wait(self._ahead)  # those are of the former alarms, and their files have the names that the new ones need
        crop_worker.share_false_alarms(false_alarms, self._folder)
        self._alarms_version += 1
        self._ahead = [self._threads.submit(self._draw, draw) for draw in islice(draws, self._workers + 1)]
        for draw in draws:
            self._ahead.append(self._threads.submit(self._draw, draw))
            yield self._ahead.pop(0).result()

    def _draw(self, step: int) -> Batch:
        worker, answered = self._idle.get(), False
        assert worker.stdin and worker.stdout
        with suppress(OSError, ValueError):  # its pipes are broken, or closed
            worker.stdin.write(b"%d %d\n" % (step, self._alarms_version))
            answered = bool(worker.stdout.readline())
        self._idle.put(worker)
        if not answered:
            raise SkyspotError(
                "A process that draws crops has stopped. Check that the machine has memory left, and room in "
                f"{gettempdir()}. --resume goes on from the last checkpoint."
            )
        path = self._folder / str(step)
        with path.open("rb") as file:
            drawn = pickle.load(file)
        path.unlink()
        if isinstance(drawn, SkyspotError):
            raise drawn
        return drawn
