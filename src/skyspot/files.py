"""The user's paths. Outputs appear whole or not at all, and never replace anything unasked."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from skyspot.errors import SkyspotError

DRAFT_PREFIX = ".skyspot-draft-"


def user_path(given: str | Path) -> Path:
    """A path as the user gave it, with `~` for the home folder: no shell has seen one from Python or from a list."""
    path = Path(given)
    if len(path.parts) == 1 and path.name != "~":  # Windows would take `~old.tif` for a user's folder
        return path
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own method raises if there is no such user


def paths_among(inputs: Iterable[object]) -> list[Path]:
    """Those of a job's inputs that may name files, which no output may replace."""
    return [user_path(given) for given in inputs if isinstance(given, str | Path)]


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Stop before any work if `path` holds something. An empty folder holds nothing."""
    occupied = any(path.iterdir()) if path.is_dir() else path.exists()
    if occupied and not overwrite:
        raise SkyspotError(f"{path} already exists. Choose another name, or give --overwrite to replace it.")


def refuse_unwritable(path: Path) -> None:
    """Stop before any work if a file plainly cannot be made at `path`."""
    folder = next((parent for parent in path.parents if os.access(parent, os.F_OK)), path.parent)
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise SkyspotError(f"{path} cannot be written: {folder} is no folder that you may write in. Choose another.")
    if path.is_dir():
        raise SkyspotError(f"{path} is a folder, but one file is to be written. Choose another name.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path, and move what was written there to `path` once the block ends without error.

    The draft has the same name, in a hidden folder beside `path`. Files that a format writes next to it, such as a
    Shapefile's `.dbf`, move with it.
    """
    # Not one of tempfile's folders: those are private, and on Windows what is made in them stays so when it moves.
    folder = path.parent / f"{DRAFT_PREFIX}{os.urandom(6).hex()}"
    try:
        folder.mkdir(parents=True)
        try:
            yield folder / path.name
            for written in sorted(folder.iterdir(), key=lambda file: file.name == path.name):
                written.replace(path.parent / written.name)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise SkyspotError(
            f"{path} could not be written: {error.strerror or error}. "
            "Check the path, its permissions and free space, and that no other program has it open."
        ) from error
