"""Train every variant of a study for the same number of steps, over several seeds. A study resumes run by run."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from skyspot.errors import SkyspotError
from skyspot.files import replacing
from skyspot.nn.devices import pick_device
from skyspot.nn.size import measure_size
from skyspot.nn.weights import read_tensors
from skyspot.progress import Progress
from skyspot.report.ablation import is_ablation_table
from skyspot.spec import run_folder
from skyspot.spec.run_folder import read_scores
from skyspot.training.data import read_splits
from skyspot.training.job import Job, check_run_folder
from skyspot.training.launch import find_place
from skyspot.training.start import resolve_job, run_job

logger = logging.getLogger(__name__)

CONDITIONS = "study.json"
RUNS = "variants"

Changes = Mapping[str, Any]


def run_study(
    job: Job, variants: Sequence[Changes], seeds: int, folder: Path, resume: bool, overwrite: bool, progress: Progress
) -> list[list[Path]]:
    """Train what is missing, and return each variant's run folders, by seed. The first variant is the baseline.

    Equal variants share their runs, also between studies in one folder.
    """
    if find_place().size > 1:
        raise SkyspotError("A study runs in one process. Start `skyspot ablate` without torchrun or accelerate.")
    resuming = check_run_folder(folder, resume=resume, overwrite=overwrite, needed=CONDITIONS)
    conditions = _conditions(job, variants)
    if resuming:
        _refuse_other_conditions(conditions, folder / CONDITIONS)
    elif (folder / CONDITIONS).exists():
        _remove_study(folder)
    with replacing(folder / CONDITIONS) as draft:
        draft.write_text(json.dumps(conditions, indent=2), encoding="utf-8")

    # What 8 bits cost is another question than what a change gains.
    shared = {"quantize": False, "report_on": conditions["report_on"] or "val", **job.settings}
    first_seed = job.seed or 0
    runs = [[folder / RUNS / _name(changes) / f"seed-{first_seed + n}" for n in range(seeds)] for changes in variants]
    order = [(index, n) for n in range(seeds) for index in range(len(variants))]
    for done, (index, n) in enumerate(order):
        run = runs[index][n]
        if not _is_finished(run):
            logger.info("Run %d of %d: %s.", done + 1, len(order), run)
            run_job(
                replace(job, settings={**shared, **variants[index]}, seed=first_seed + n),
                run,
                resume=(run / run_folder.STATE).exists(),
                overwrite=False,
                started=time.monotonic(),
                progress=_as_one_of(done, len(order), progress),
            )
            (run / run_folder.STATE).unlink()  # three times the size of the weights, and of no more use
        if done == 0:  # all others get the steps and the levels that the first run came to
            job = replace(job, minutes=None, epochs=None, steps=read_scores(run)["steps"])
            shared["strides_px"] = read_tensors(run / run_folder.WEIGHTS)[1].architecture.strides_px
    return runs


def _as_one_of(done: int, count: int, progress: Progress) -> Progress:
    return lambda _, fraction: progress(f"Run {done + 1} of {count}", (done + fraction) / count)


def _is_finished(run: Path) -> bool:
    return (run / run_folder.SCORES).exists() and read_scores(run)["finished"]


def _name(changes: Changes) -> str:
    if not changes:
        return "baseline"
    digest = _digest(json.dumps(changes, sort_keys=True, default=str).encode())
    return f"{list(changes)[-1]}-{digest}"  # keys are checked names of settings, so they are safe in a path


def _conditions(job: Job, variants: Sequence[Changes]) -> dict[str, Any]:
    """All that the runs share, as JSON. What is wrong with the job or a variant is refused here, before any work."""
    pick_device(job.device)
    source = read_tensors(job.weights)[1] if job.weights else None
    start = source.architecture if source else None
    resolved = [resolve_job(replace(job, settings={**job.settings, **changes}), start) for changes in variants]
    for _, architecture, _ in resolved:
        measure_size(architecture, 1, 3, 64)  # builds it, without memory
    job, architecture, recipe = resolved[0]
    splits, trained_on = read_splits(job, recipe, source.trained_on if source else ())
    labels = [image.objects for part in (splits.train, splits.val, splits.test) for image in part.images]
    columns = (column.tobytes() for objects in labels for column in (objects.boxes, objects.labels, objects.flags))
    return {
        **architecture.model_dump(mode="json"),
        **recipe.model_dump(mode="json"),
        "--minutes": job.minutes,
        "--epochs": job.epochs,
        "--seed": job.seed or 0,
        "--weights": job.weights and _digest(job.weights.read_bytes()),
        "images": _digest(repr((trained_on, job.options.bands, job.options.gsd_m)).encode()),
        "labels": _digest(b"".join(columns)),
    }


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def _refuse_other_conditions(conditions: Mapping[str, Any], path: Path) -> None:
    try:
        earlier = dict(json.loads(path.read_text(encoding="utf-8")))
    except (ValueError, TypeError) as error:
        raise SkyspotError(f"{path} is damaged, so the study cannot be resumed. Give --overwrite.") from error
    for key, value in conditions.items():
        if earlier.get(key, value) != value:
            raise SkyspotError(
                f"The runs in {path.parent} have {key} = {earlier[key]}, so they cannot be compared with runs that "
                f"have {value}. Give the same data and options as before, or another folder."
            )


def _remove_study(folder: Path) -> None:
    """Remove an earlier study's runs and tables, and nothing else that the folder holds."""
    for run in (folder / RUNS).glob("*/seed-*"):
        shutil.rmtree(run)
    for table in filter(is_ablation_table, folder.glob("*.csv")):
        table.unlink()
        table.with_suffix(".md").unlink(missing_ok=True)
