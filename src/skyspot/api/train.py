"""Train a detector."""

import time
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from skyspot.api.detect import Detector, load
from skyspot.api.models import best_device, find_model
from skyspot.errors import needs_train_extra
from skyspot.files import user_path
from skyspot.formats.options import ReadOptions
from skyspot.progress import Progress, silent
from skyspot.training.job import Job, check_run_folder
from skyspot.training.launch import find_place


def train(
    data: str | Path,
    out: str | Path,
    *,
    minutes: float | None = None,
    epochs: float | None = None,
    model: str | None = None,
    recipe: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    val: str | Path | None = None,
    weights: str | Path | None = None,
    seed: int | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    started: float | None = None,
    **read: Any,
) -> Detector:
    """Train on labelled scenes, write the run to the folder `out`, and return its detector.

    Under `torchrun`, every process makes this call, and they train one model together.

    Args:
        minutes: A bound on the whole call, validation and export included. The schedule stretches to fit.
        epochs: Or a length in epochs; one is as many crops as cover the training imagery. With neither, the length
            follows the data and the device.
        model: An architecture's name; `skyspot-s` by default.
        recipe: A built-in recipe's name, or a TOML file of settings.
        settings: Changes to fields of the `Architecture` and the `Recipe`.
        val: Other data to validate on.
        weights: A skyspot model to start from.
        resume: Go on from the last checkpoint in `out`. `epochs` counts from the run's first start.
        overwrite: Replace a run that is in `out` already.
        started: The `time.monotonic()` from which `minutes` counts, if it is earlier than this call.
        read: Fields of `ReadOptions`, such as `labels`, `aoi` and `bands`.
    """
    started = started or time.monotonic()
    network: dict[str, Any] = {"model": model, "recipe": recipe, "settings": settings, "weights": weights}
    job = make_job(data, minutes=minutes, epochs=epochs, val=val, seed=seed, device=device, **network, **read)
    out = user_path(out)
    run_training(job, out, resume=resume, overwrite=overwrite, progress=progress, started=started)
    from skyspot.training.team import device_for

    return load(out, device=str(device_for(find_place(), device)))  # each process keeps to its own GPU


def make_job(
    data: str | Path, *, weights: str | Path | None = None, settings: Mapping[str, Any] | None = None, **options: Any
) -> Job:
    """From the arguments of `train` that say what to learn, and how."""
    read = {field.name: options.pop(field.name) for field in fields(ReadOptions) if field.name in options}
    file = None
    if weights and find_place().leads:  # it hands the weights to the others, whose machines need not have the file
        files = find_model(weights)
        file = files.need_weights("--weights")
        files.note_terms()
    return Job(data=data, options=ReadOptions(**read), weights=file, settings=settings or {}, **options)


def note_unusable_gpu(job: Job) -> None:
    """Say so if training falls to the CPU only for want of another build of PyTorch."""
    if job.device is None and find_place().leads:
        best_device()


def run_training(job: Job, folder: Path, *, resume: bool, overwrite: bool, progress: Progress, started: float) -> None:
    """`train`, without opening the finished model."""
    resume = find_place().leads and check_run_folder(folder, resume=resume, overwrite=overwrite)
    with needs_train_extra("Training"):
        from skyspot.training.start import run_job
    note_unusable_gpu(job)
    run_job(job, folder, resume=resume, overwrite=overwrite, started=started, progress=progress)
