"""What a user asks of training."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skyspot.errors import SkyspotError
from skyspot.formats.options import DEFAULT_OPTIONS, ReadOptions
from skyspot.spec import run_folder


@dataclass(frozen=True, kw_only=True)
class Job:
    """The arguments of `skyspot.train`, which describes them. None is a choice left open."""

    data: str | Path
    val: str | Path | None = None
    options: ReadOptions = DEFAULT_OPTIONS
    model: str | None = None
    recipe: str | Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Path | None = None
    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None  # how a study holds its runs to one length
    seed: int | None = None
    device: str | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.epochs is not None:
            raise SkyspotError("Both --minutes and --epochs were given. Give one of them.")
        for name, length in (("minutes", self.minutes), ("epochs", self.epochs)):
            if length is not None and not 0 < length < float("inf"):
                raise SkyspotError(f"--{name} is {length:g}. Give a number above 0.")
        if self.seed is not None and not 0 <= self.seed < 2**63:
            raise SkyspotError(f"--seed is {self.seed}. Give a whole number from 0 up.")


def check_run_folder(folder: Path, *, resume: bool, overwrite: bool, needed: str = run_folder.STATE) -> bool:
    """Refuse, before any work, a folder that must not or cannot be written. Returns whether there is a run to resume.

    A run that was killed before its first checkpoint left nothing, so resuming it is starting it.
    """
    if resume and overwrite:
        raise SkyspotError("Both --resume and --overwrite were given. Give one of them.")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise SkyspotError(
            f"{folder} cannot hold a run: {nearest} is not a folder that may be written. Choose another."
        )
    occupied = folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir())
    if occupied and resume and not (folder / needed).exists():
        raise SkyspotError(f"{folder} has no {needed} to resume from. Choose another folder for a new run.")
    if occupied and not (resume or overwrite):
        raise SkyspotError(
            f"{folder} already exists. Choose another name, or give --resume to go on or --overwrite to replace it."
        )
    return resume and occupied
