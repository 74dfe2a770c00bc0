"""One GDAL data set, used safely: a handle for each thread, a capped cache, retries, and errors fit to show."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError  # GDAL's own errors, which rasterio raises but does not export
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import CRSError, RasterioError
from rasterio.session import DummySession

from skyspot.errors import SkyspotError
from skyspot.imagery.quiet import quietly
from skyspot.imagery.remote import is_remote, without_secrets

CACHE_BYTES = 32 * 2**20
"""Enough for the blocks that a tile shares with the next. GDAL's default, 5% of memory, would fill with a scan."""

_LARGEST_CACHE_BYTES = 512 * 2**20

RETRY_WAITS_S = (0.2, 1.0)
"""GDAL repeats a request that the server refuses. After a broken transfer, we wait this long and open the file anew."""

_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # look for sidecars by name: the folder may hold thousands of images
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or else a truncated JPEG reads as grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # a short cut that does not notice a truncated PNG
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "0.25",
    "GDAL_HTTP_CONNECTTIMEOUT": "15",
    "GDAL_HTTP_LOW_SPEED_TIME": "30",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/:/vsigs/:/vsiaz/",  # or else GDAL remembers a failure for good
}
_REMOTE_OPTIONS = _OPTIONS | {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}  # no request for each possible sidecar

_file_in_use: ContextVar["GdalFile | None"] = ContextVar("file_in_use", default=None)


@dataclass
class _Handle:
    """GDAL lets one thread at a time use an open data set."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    dataset: rasterio.DatasetReader | None = None
    process: int = 0

    def close(self) -> None:
        if self.dataset is not None:
            self.dataset.close()
            self.dataset = None
            _cache.release()


class GdalFile:
    """A data set, or one of its overviews, that opens when it is first used."""

    def __init__(self, path: str, name: str, overview: int | None = None) -> None:
        self.path, self.name, self.remote = path, name, is_remote(path)
        self.urls = [path] if self.remote else []  # its own, and once open, those of a mosaic's parts
        self._open_options = {} if overview is None else {"overview_level": overview}
        self._handles: list[_Handle] = []
        self._closings = 0
        _guard_logs()

    def use[T](self, action: Callable[[rasterio.DatasetReader], T]) -> T:
        """Run `action` on the open data set. A failure that outlasts the retries is a `SkyspotError`."""
        waits, closings = list(RETRY_WAITS_S), self._closings
        with self._free_handle() as handle, self._environment():
            while True:
                try:
                    return action(self._opened(handle))
                except (RasterioError, CPLE_BaseError, CRSError, UnicodeError) as error:
                    cause = _root_cause(error)
                handle.close()
                if not (waits and self.urls) or self._closings > closings:
                    # Raised out here so that GDAL's error, which holds the whole URL, is not chained to it.
                    raise SkyspotError(self._explain(cause))
                time.sleep(waits.pop(0))

    def close(self) -> None:
        """Waits for no other thread. From now on, each use closes what it has opened."""
        self._closings += 1
        self._close_free_handles()

    def _close_free_handles(self) -> None:
        for handle in self._handles:
            if handle.lock.acquire(blocking=False):
                try:
                    with self._environment():
                        handle.close()
                finally:
                    handle.lock.release()

    @contextmanager
    def _free_handle(self) -> Iterator[_Handle]:
        while not (handle := next((one for one in self._handles if one.lock.acquire(blocking=False)), None)):
            self._handles.append(_Handle())
        try:
            yield handle
        finally:
            handle.lock.release()
            if self._closings:
                self._close_free_handles()

    def _opened(self, handle: _Handle) -> rasterio.DatasetReader:
        if handle.process != os.getpid():  # A forked worker must not share its parent's place in the file.
            handle.close()
            handle.process = os.getpid()
        if handle.dataset is None:
            with quietly():  # Having no georeferencing is no fault.
                handle.dataset = rasterio.open(self.path, **self._open_options)
            _cache.hold(handle.dataset, len(self._handles))
            if handle.dataset.driver == "VRT":
                self.urls = list(filter(is_remote, [self.path, *handle.dataset.files]))
        return handle.dataset

    @contextmanager
    def _environment(self) -> Iterator[None]:
        """Our options, where the user has set none, for the length of one call."""
        defaults = _REMOTE_OPTIONS if self.remote else _OPTIONS
        theirs = _set_by_user()
        token = _file_in_use.set(self)
        try:
            with rasterio.Env(DummySession(), **{key: value for key, value in defaults.items() if key not in theirs}):
                yield
        finally:
            _file_in_use.reset(token)

    def _explain(self, cause: str) -> str:
        if self.urls:
            remedy = "Check the address, the credentials or signature, and the connection."
        else:
            remedy = "Check that it is an image, or replace it with a whole copy."
        cause = without_secrets(cause, *self.urls)
        return f"{self.name} could not be read: {cause.rstrip('. ')}. {remedy}"


def for_another_thread[T](call: Callable[[], T]) -> Callable[[], T]:
    """`call`, under this thread's `rasterio.Env`. Other threads would not see its options, or its credentials."""
    options = _entered_options()

    def under_options() -> T:
        with rasterio.Env(DummySession()):
            rasterio.env.setenv(**options)  # `Env` itself refuses credentials
            return call()

    return under_options if options else call


def _set_by_user() -> set[str]:
    return {*os.environ, *_entered_options()}


def _entered_options() -> dict[str, Any]:
    """Those of any `rasterio.Env` that this thread has entered."""
    return rasterio.env.getenv() if rasterio.env.hasenv() else {}


def _root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(error).split())


class _Cache:
    """GDAL has one block cache for the process. It is capped while a scene is open, unless the user has sized it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._before = self._size = 0

    def hold(self, dataset: rasterio.DatasetReader, handles: int) -> None:
        # Blocks that did not fit would be decoded again for each band and each window.
        lines, columns = dataset.block_shapes[0] if dataset.count else (0, 0)
        sample_bytes = sum(4 if name == "complex_int16" else np.dtype(name).itemsize for name in dataset.dtypes)
        wanted = min(handles * max(CACHE_BYTES, 3 * lines * columns * sample_bytes), _LARGEST_CACHE_BYTES)
        with self._lock:
            if not self._holders:
                self._before, self._size = get_gdal_config("GDAL_CACHEMAX"), 0
            if wanted > self._size and "GDAL_CACHEMAX" not in _set_by_user():
                self._size = wanted
                set_gdal_config("GDAL_CACHEMAX", wanted)
            self._holders += 1

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders and self._size:
                set_gdal_config("GDAL_CACHEMAX", self._before)


_cache = _Cache()


@cache
def _guard_logs() -> None:
    """Filters are not inherited, so each of rasterio's loggers, through which GDAL speaks too, needs its own."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("rasterio"):
            logging.getLogger(name).addFilter(_hide_secrets)


def _hide_secrets(record: logging.LogRecord) -> bool:
    file = _file_in_use.get()
    if file is not None:
        record.msg, record.args = without_secrets(record.getMessage(), *file.urls), None
    return True
