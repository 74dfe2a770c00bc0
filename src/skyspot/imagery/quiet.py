"""Keeping a library's Python warnings from the user, where we give our own message or none is due."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.RLock()


@contextmanager
def quietly() -> Iterator[None]:
    """Around the opening of a file. One thread at a time, since the filters belong to the whole process."""
    with _lock, warnings.catch_warnings(action="ignore", category=UserWarning):
        yield
