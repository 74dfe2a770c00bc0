"""Keep a network busy on other threads while this one reads, merges and writes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Semaphore
from typing import Any

QUEUED_PER_THREAD = 2


class Workers:
    """Runs calls on `threads` threads; with none, at once on the caller's.

    `submit` waits while enough calls are queued, so that reading never runs far ahead and fills memory.
    """

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads, "skyspot-scan") if threads else None
        self._places = Semaphore(threads * QUEUED_PER_THREAD)

    def submit[T](self, call: Callable[..., T], *arguments: Any) -> Future[T]:
        if self._pool is None:
            future: Future[T] = Future()
            future.set_result(call(*arguments))
            return future
        self._places.acquire()
        future = self._pool.submit(call, *arguments)
        future.add_done_callback(lambda _: self._places.release())
        return future


@dataclass(frozen=True)
class Pending[T]:
    """A value that `finish` will give, and without waiting once the `futures` are done."""

    finish: Callable[[], T]
    futures: Sequence[Future[Any]] = ()

    def then[U](self, change: Callable[[T], U]) -> "Pending[U]":
        return Pending(lambda: change(self.finish()), self.futures)


def finish_in_order[T](work: Iterable[Pending[T]]) -> Iterator[T]:
    """Yield each value in turn, but start more work instead of waiting for it."""
    started: deque[Pending[T]] = deque()
    for pending in work:
        started.append(pending)
        while started and all(future.done() for future in started[0].futures):
            yield started.popleft().finish()
    for pending in started:
        yield pending.finish()
