"""`skyspot train`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from skyspot.cli import options
from skyspot.cli.console import print_json, progress_bar
from skyspot.cli.data_options import Data
from skyspot.cli.train_options import Training, with_training_options
from skyspot.files import user_path
from skyspot.progress import silent
from skyspot.spec.run_folder import PAGE, read_scores


@with_training_options
def train(
    data: Data,
    out: Annotated[Path, Option("--out", "-o", metavar="RUN", help="The folder for the run.")],
    minutes: options.Minutes = None,
    *,
    training: Training,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train a detector on labelled scenes."""
    started = time.monotonic()
    from skyspot.api.models import read_info
    from skyspot.api.train import make_job, run_training
    from skyspot.training.launch import OtherProcessFailed, find_place

    job, out = make_job(data, minutes=minutes, **training), user_path(out)
    if not find_place().leads:
        try:
            return run_training(job, out, resume=resume, overwrite=overwrite, progress=silent, started=started)
        except OtherProcessFailed:
            raise Exit(2) from None  # the first process prints why
    with progress_bar() as progress:
        run_training(job, out, resume=resume, overwrite=overwrite, progress=progress, started=started)
    info = read_info(out)
    scores = read_scores(out)
    if as_json:
        print_json({"run": str(out), "model_precision": info.precision, **scores})
        return
    part = {"val": "validation", "test": "test"}[scores["split"]] + (" sample" if scores["sampled"] else " part")
    mean = "" if scores["map"] is None else f", mAP {100 * scores['map']:.1f}"
    print(f"mAP50 {100 * scores['map50']:.1f}{mean} on the {part}{', by tiles' * scores['on_tiles']}.")
    print(f"The model is in {out}. It detects from a score of {info.min_score:.2f}.")
    print(f"Its curves and scores are in {out / PAGE}.")
