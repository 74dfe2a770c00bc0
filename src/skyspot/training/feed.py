"""The batches that this process learns from: drawn as needed on a CPU, and ahead by other processes for a GPU."""

import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory, gettempdir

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


@contextmanager
def open_feed(
    sampler: Sampler, first_step: int, place: Place, device_type: str, false_alarms: Sequence[FalseAlarm] = ()
) -> Iterator[Iterator[Batch]]:
    """This process's part of each batch, from `first_step` on. The number of workers changes nothing in them."""
    recipe = sampler.recipe.model_copy(update={"batch": place.share_of(sampler.batch_size)})
    own, workers = Sampler(sampler.store, recipe, sampler.seed, false_alarms), count_workers(device_type, place)
    draws = count(first_step * place.size + place.rank, place.size)
    if not workers:
        yield (collate(own.batch(draw)) for draw in draws)
        return
    with _Workers() as pool:
        pool.start(own, workers)
        ahead = deque(pool.threads.submit(pool.draw, next(draws)) for _ in range(workers + 1))

        def in_order() -> Iterator[Batch]:
            for draw in draws:
                ahead.append(pool.threads.submit(pool.draw, draw))
                yield ahead.popleft().result()

        yield in_order()


class Feed(ExitStack):
    """An `open_feed` that can start afresh from newly found false alarms."""

    def __init__(self, sampler: Sampler, place: Place, device_type: str) -> None:
        super().__init__()
        self._open = partial(open_feed, sampler, place=place, device_type=device_type)

    def start(self, step: int, false_alarms: Sequence[FalseAlarm]) -> None:
        self.close()
        self._batches = self.enter_context(self._open(step, false_alarms=false_alarms))

    def __next__(self) -> Batch:
        return next(self._batches)


class _Workers(ExitStack):
    """Processes that draw batches, with a thread to wait on each."""

    def start(self, sampler: Sampler, workers: int) -> None:
        deque(sampler.store.fill(), maxlen=0)  # or else each worker would cache the rest for itself
        try:
            self._folder = Path(self.enter_context(TemporaryDirectory(prefix="skyspot-", ignore_cleanup_errors=True)))
            crop_worker.share_sampler(sampler, self._folder)
        except OSError as error:
            raise SkyspotError(
                f"The decoded images could not be written to {gettempdir()}: {error.strerror}. "
                "Lower --set cache_mb, or name another folder in TMPDIR."
            ) from error
        self._idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
        self.threads = ThreadPoolExecutor(workers, "skyspot-crops")
        self.callback(self.threads.shutdown, cancel_futures=True)
        for _ in range(workers):
            worker = subprocess.Popen(
                [sys.executable, "-P", "-m", crop_worker.__name__, self._folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"},
                start_new_session=True,  # out of reach of Ctrl-C, also while it starts
            )
            self._idle.put(self.enter_context(worker))
            self.callback(worker.kill)

    def draw(self, step: int) -> Batch:
        worker, answered = self._idle.get(), False
        assert worker.stdin and worker.stdout
        with suppress(OSError, ValueError):  # its pipes are broken, or closed
            worker.stdin.write(b"%d\n" % step)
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
