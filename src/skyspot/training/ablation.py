"""Train every variant of a study for the same number of steps, over several seeds. A study resumes run by run."""

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from skyspot.errors import SkyspotError
from skyspot.files import replacing
from skyspot.progress import Progress
from skyspot.spec import run_folder
from skyspot.spec.recipe import resolve
from skyspot.spec.run_folder import read_scores
from skyspot.training.data import read_splits
from skyspot.training.job import Job, check_run_folder
from skyspot.training.start import run_job

logger = logging.getLogger(__name__)

CONDITIONS = "study.json"
RUNS = "runs"

Changes = Mapping[str, Any]


def run_study(
    job: Job, variants: Sequence[Changes], seeds: int, folder: Path, resume: bool, overwrite: bool, progress: Progress
) -> list[list[Path]]:
    """Train what is missing, and return each variant's run folders, by seed. The first variant is the baseline.

    Equal variants share their runs, also between studies in one folder.
    """
    resuming = check_run_folder(folder, resume=resume, overwrite=overwrite, needed=CONDITIONS)
    recipes = [resolve(job.model, job.recipe, {**job.settings, **changes})[1] for changes in variants]
    # What 8 bits cost is another question than what a change gains.
    defaults = {"quantize": False, "report_on": recipes[0].report_on or "val"}
    read_splits(job, recipes[0], ())  # bad data is refused before anything is written or removed
    if not resuming and (folder / CONDITIONS).exists():
        shutil.rmtree(folder / RUNS, ignore_errors=True)
        (folder / CONDITIONS).unlink()
    _hold_conditions(job, folder / CONDITIONS)

    first_seed = job.seed or 0
    runs = [[folder / RUNS / _name(changes) / f"seed-{first_seed + n}" for n in range(seeds)] for changes in variants]
    order = [(index, n) for n in range(seeds) for index in range(len(variants))]
    steps = None
    for done, (index, n) in enumerate(order):
        run = runs[index][n]
        if not _is_finished(run):
            logger.info("Run %d of %d: %s.", done + 1, len(order), run)
            variant = replace(job, settings={**defaults, **job.settings, **variants[index]}, seed=first_seed + n)
            run_job(
                replace(variant, minutes=None, epochs=None, steps=steps) if steps else variant,
                run,
                resume=check_run_folder(run, resume=True, overwrite=False),
                started=time.monotonic(),
                progress=_as_one_of(done, len(order), progress),
            )
            (run / run_folder.STATE).unlink()  # three times the size of the weights, and of no more use
        steps = steps or read_scores(run)["steps"]
    return runs


def _as_one_of(done: int, count: int, progress: Progress) -> Progress:
    return lambda _, fraction: progress(f"Run {done + 1} of {count}", (done + fraction) / count)


def _is_finished(run: Path) -> bool:
    return (run / run_folder.SCORES).exists() and read_scores(run)["finished"]


def _name(changes: Changes) -> str:
    if not changes:
        return "baseline"
    digest = hashlib.sha256(json.dumps(changes, sort_keys=True, default=str).encode()).hexdigest()
    return f"{list(changes)[-1]}-{digest[:8]}"  # keys are checked names of settings, so they are safe in a path


def _hold_conditions(job: Job, path: Path) -> None:
    """Record what all runs share, and refuse to add runs under other conditions."""
    conditions = json.loads(json.dumps(asdict(replace(job, device=None, seed=job.seed or 0)), default=str))
    if not path.exists():
        with replacing(path) as draft:
            draft.write_text(json.dumps(conditions, indent=2), encoding="utf-8")
        return
    earlier = json.loads(path.read_text(encoding="utf-8"))
    for key, value in conditions.items():
        if earlier.get(key, value) != value:
            raise SkyspotError(
                f"The runs in {path.parent} have {key} = {earlier[key]}, so they cannot be compared with runs that "
                f"have {value}. Give the same options as before, or another folder."
            )
