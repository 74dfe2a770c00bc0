"""Share scenes among the workers of a Ray cluster, and outlast the loss of any of them.

A worker sends one row of tiles each time that it is asked, so rows never pile up, however slowly they are stored.
"""

import logging
import math
import socket
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from skyspot.errors import SkyspotError
from skyspot.inference.scan import Row

type Scan[Task] = Callable[[Task], Iterator[Row | SkyspotError]]
"""Gives a scene's rows, up to the last or to the error that makes it fail. An error that is raised ends every scan."""

MOST_CORES = 4
"""For one worker. A larger share would need fewer copies of the model, but leave cores waiting for one reader."""
ATTEMPTS = 3
"""How many workers in a row may be lost at the same place in a scene, or while they start."""
PATIENCE_S = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shares:
    """How a cluster is divided: into `count` workers, each with that many cores, or else with a GPU."""

    count: int
    cores: int | None = None


def gpu_shares() -> Shares:
    return Shares(sum(_on_each_machine("GPU")))


def core_shares() -> Shares:
    """Equal shares that leave no core over on any machine, and at least two of them."""
    machines = _on_each_machine("CPU")
    cores = math.gcd(MOST_CORES, *machines)
    if cores == sum(machines):
        cores = max(1, cores // 2)
    return Shares(sum(machines) // cores, cores)


def _on_each_machine(resource: str) -> list[int]:
    return [int(node["Resources"].get(resource, 0)) for node in ray.nodes() if node["Alive"]]


class _Worker:
    """The worker's process. Each reply comes with the notices that were logged since the last."""

    def __init__(self) -> None:
        self._notices: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("skyspot")
        logger.addHandler(QueueHandler(self._notices))
        logger.setLevel(logging.INFO)

    def prepare(self, make_scan: Callable[[], Scan]) -> tuple[None, list]:
        try:
            self._scan = make_scan()
        except SkyspotError as error:
            raise SkyspotError(f"On {socket.gethostname()}: {error}") from None
        return None, self._take_notices()

    def begin(self, task: object) -> tuple[Row | SkyspotError, list]:
        self._rows = self._scan(task)
        return self.go_on()

    def go_on(self) -> tuple[Row | SkyspotError, list]:
        return next(self._rows), self._take_notices()

    def _take_notices(self) -> list[logging.LogRecord]:
        return [self._notices.get() for _ in range(self._notices.qsize())]


@dataclass
class _Call:
    """What a worker is busy with: a row of a scene, or with no scene, its own start."""

    worker: Any
    scene: int | None = None
    attempt: int = 1  # at starting


class Pool[Task]:
    """Workers that scan numbered scenes. Each scene's rows come once and in order; scenes are interleaved.

    Args:
        make_scan: Sent to each worker, and called there once.
        task: What to send for a scene. After a loss it is asked again, and must then leave out the rows so far.
        name: What messages call a scene.
    """

    def __init__(
        self,
        shares: Shares,
        make_scan: Callable[[], Scan[Task]],
        task: Callable[[int], Task],
        name: Callable[[int], str],
    ) -> None:
        self._shares, self._task, self._name = shares, task, name
        self._make_scan = ray.put(make_scan)
        self._actor = ray.remote(num_cpus=shares.cores or 0, num_gpus=0 if shares.cores else 1)(_Worker)
        self._waiting: deque[int] = deque()
        self._calls: dict[ray.ObjectRef, _Call] = {}
        self._losses: Counter[int] = Counter()

    def scan(self, scenes: Sequence[int]) -> Iterator[tuple[int, Row | SkyspotError]]:
        self._waiting.extend(scenes)
        for _ in range(min(self._shares.count, len(scenes))):
            self._start_worker()
        while self._waiting or self._is_scanning:
            reply = self._next_reply()
            call = self._calls.pop(reply)
            if call.scene is None:
                self._take_start(reply, call)
            elif outcome := self._take_row(reply, call.worker, call.scene):
                yield call.scene, outcome

    @property
    def _is_scanning(self) -> bool:
        return any(call.scene is not None for call in self._calls.values())

    def _start_worker(self, attempt: int = 1) -> None:
        worker: Any = self._actor.remote()
        self._calls[worker.prepare.remote(self._make_scan)] = _Call(worker, attempt=attempt)

    def _give_work(self, worker: Any) -> None:
        if self._waiting:
            scene = self._waiting.popleft()
            self._calls[worker.begin.remote(self._task(scene))] = _Call(worker, scene)
        else:  # were it kept and then lost unnoticed, the next scene that it got would take the blame
            ray.kill(worker)

    def _next_reply(self) -> ray.ObjectRef:
        ready, _ = ray.wait(list(self._calls), timeout=PATIENCE_S)
        if not (ready or self._is_scanning):
            log.warning("Waiting for a worker. The cluster may be busy, or have lost machines: see `ray status`.")
        return (ready or ray.wait(list(self._calls))[0])[0]

    def _take_start(self, reply: ray.ObjectRef, call: _Call) -> None:
        try:
            _receive(reply)
        except (SkyspotError, RayError) as error:
            ray.kill(call.worker)
            if not isinstance(error, SkyspotError | RayTaskError) and call.attempt < ATTEMPTS:
                self._start_worker(call.attempt + 1)
                return
            message = f"A worker could not start. {_cause(error)}"
            if not self._calls:
                raise SkyspotError(message) from None
            log.warning("%s", message)
        else:
            self._give_work(call.worker)

    def _take_row(self, reply: ray.ObjectRef, worker: Any, scene: int) -> Row | SkyspotError | None:
        try:
            outcome = _receive(reply)
        except RayTaskError:  # a bug, which keeps its traceback
            raise
        except RayError as error:
            log.debug("%s", error)
            ray.kill(worker)  # one that is only cut off would keep its share
            self._start_worker()
            return self._after_loss(scene)
        del self._losses[scene]
        if isinstance(outcome, Row) and outcome.fraction < 1:
            self._calls[worker.go_on.remote()] = _Call(worker, scene)
        else:
            self._give_work(worker)
        return outcome

    def _after_loss(self, scene: int) -> SkyspotError | None:
        self._losses[scene] += 1
        if self._losses[scene] == ATTEMPTS:
            return SkyspotError(
                f"{self._name(scene)}: {ATTEMPTS} workers in turn were lost at the same place in it. They may have run "
                "out of memory: give a smaller --tile, or scan it without --cluster to see the cause."
            )
        log.warning("A worker was lost while it scanned %s. Another goes on from there.", self._name(scene))
        self._waiting.appendleft(scene)
        return None


def _receive(reply: ray.ObjectRef) -> Any:
    """A worker's answer, with its notices and its `SkyspotError` as if they arose in this process."""
    try:
        answer, notices = ray.get(reply)
    except RayTaskError as error:
        if isinstance(error.cause, SkyspotError):
            raise error.cause from None
        raise
    for notice in notices:
        logging.getLogger(notice.name).log(notice.levelno, "%s", notice.getMessage())
    return answer


def _cause(error: Exception) -> str:
    if isinstance(error, SkyspotError):
        return str(error)
    last_line = str(error).strip().splitlines()[-1].rstrip(".")
    return f"{last_line}. Check that every machine has the same versions of skyspot, Ray and Python."
