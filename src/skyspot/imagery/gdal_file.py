"""One GDAL data set, used safely: one thread at a time, a capped cache, retries, and errors fit to show."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError  # GDAL's own errors, which rasterio raises but does not export
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import CRSError, RasterioError
from rasterio.session import DummySession

from skyspot.errors import SkyspotError
from skyspot.imagery.quiet import quietly
from skyspot.imagery.remote import is_remote, without_secrets

T = TypeVar("T")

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


class GdalFile:
    """A data set, or one of its overviews, that opens when it is first used."""

    def __init__(self, path: str, name: str, overview: int | None = None) -> None:
        self.path, self.name, self.remote = path, name, is_remote(path)
        self.urls = [path] if self.remote else []  # its own, and once open, those of a mosaic's parts
        self._open_options = {} if overview is None else {"overview_level": overview}
        self._dataset: rasterio.DatasetReader | None = None
        self._process = os.getpid()
        self._lock = threading.RLock()
        _guard_logs()

    def use(self, action: Callable[[rasterio.DatasetReader], T]) -> T:
        """Run `action` on the open data set. A failure that outlasts the retries is a `SkyspotError`."""
        waits = list(RETRY_WAITS_S)
        with self._lock, self._environment():
            while True:
                try:
                    return action(self._opened())
                except (RasterioError, CPLE_BaseError, CRSError, UnicodeError) as error:
                    cause = _root_cause(error)
                self._close()
                if not (waits and self.urls):
                    # Raised out here so that GDAL's error, which holds the whole URL, is not chained to it.
                    raise SkyspotError(self._explain(cause))
                time.sleep(waits.pop(0))

    def close(self) -> None:
        with self._lock, self._environment():
            self._close()

    def _opened(self) -> rasterio.DatasetReader:
        if self._process != os.getpid():  # A forked worker must not share its parent's place in the file.
            self._close()
            self._process = os.getpid()
        if self._dataset is None:
            with quietly():  # Having no georeferencing is no fault.
                self._dataset = rasterio.open(self.path, **self._open_options)
            _cache.hold(self._dataset)
            if self._dataset.driver == "VRT":
                self.urls = list(filter(is_remote, [self.path, *self._dataset.files]))
        return self._dataset

    def _close(self) -> None:
        if self._dataset is not None:
            self._dataset.close()
            self._dataset = None
            _cache.release()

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


def _set_by_user() -> set[str]:
    """The names in the environment, and in any `rasterio.Env` that the caller has entered."""
    return {*os.environ, *(rasterio.env.getenv() if rasterio.env.hasenv() else ())}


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

    def hold(self, dataset: rasterio.DatasetReader) -> None:
        # Blocks that did not fit would be decoded again for each band and each window.
        lines, columns = dataset.block_shapes[0] if dataset.count else (0, 0)
        sample_bytes = sum(4 if name == "complex_int16" else np.dtype(name).itemsize for name in dataset.dtypes)
        wanted = min(max(CACHE_BYTES, 3 * lines * columns * sample_bytes), _LARGEST_CACHE_BYTES)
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
