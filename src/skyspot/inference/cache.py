"""Compiled models kept between runs. The cache is only ever a saving: whatever goes wrong with it is a miss."""

import logging
import os
import zlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from skyspot.errors import SkyspotError
from skyspot.files import replacing, user_path

MAX_BYTES = 512 * 2**20
_SUFFIX = ".compiled"

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return user_path(os.environ.get("SKYSPOT_CACHE") or user_cache_path("skyspot", appauthor=False))


def fetch(key: str) -> bytes | None:
    """What was stored under `key`, if it is still there and whole."""
    path = cache_folder() / (key + _SUFFIX)
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(4), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # marks it as recently used
    # OpenVINO takes damaged weights without complaint.
    return content if checksum == _checksum(content) else None


def store(key: str, content: bytes) -> None:
    """Keep `content`, and drop the entries longest unused to stay within `MAX_BYTES`."""
    folder = cache_folder()
    try:
        with replacing(folder / (key + _SUFFIX)) as draft, draft.open("wb") as file:
            file.writelines((_checksum(content), content))
        total_bytes = 0
        for entry in sorted(folder.glob("*" + _SUFFIX), key=lambda path: path.stat().st_mtime, reverse=True):
            total_bytes += entry.stat().st_size
            if total_bytes > MAX_BYTES:
                entry.unlink()
    except (SkyspotError, OSError) as error:
        log.debug("The compiled model was not cached: %s", error)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
