"""Outputs appear whole or not at all, and never replace anything unasked."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from skyspot.errors import SkyspotError

DRAFT_PREFIX = ".skyspot-draft-"


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Stop before any work if `path` holds something. An empty folder holds nothing."""
    occupied = any(path.iterdir()) if path.is_dir() else path.exists()
    if occupied and not overwrite:
        raise SkyspotError(f"{path} already exists. Choose another name, or give --overwrite to replace it.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path, and move what was written there to `path` once the block ends without error.

    The draft has the same name, in a hidden folder beside `path`. Files that a format writes next to it, such as a
    Shapefile's `.dbf`, move with it.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=path.parent) as folder:
            yield Path(folder) / path.name
            for written in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
                written.replace(path.parent / written.name)
    except OSError as error:
        raise SkyspotError(
            f"{path} could not be written: {error.strerror or error}. Check the path, its permissions and free space."
        ) from error
