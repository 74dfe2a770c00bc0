"""`skyspot train`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from skyspot.cli import options
from skyspot.cli.console import print_json, progress_bar
from skyspot.cli.data_options import Data, with_read_options
from skyspot.formats.options import ReadOptions
from skyspot.spec.run_folder import PAGE, read_scores


@with_read_options
def train(
    data: Data,
    read: ReadOptions,
    out: Annotated[Path, Option("--out", "-o", metavar="RUN", help="The folder for the run.")],
    minutes: options.Minutes = None,
    epochs: options.Epochs = None,
    model: options.Architecture = None,
    recipe: options.Recipe = None,
    settings: options.Settings = None,
    val: options.Val = None,
    weights: options.Weights = None,
    seed: options.Seed = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")] = False,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train a detector on labelled scenes."""
    started = time.monotonic()
    from skyspot.api.train import train
    from skyspot.spec.overrides import parse_overrides

    with progress_bar() as progress:
        detector = train(
            data,
            out,
            minutes=minutes,
            epochs=epochs,
            model=model,
            recipe=recipe,
            settings=parse_overrides(settings),
            val=val,
            weights=weights,
            seed=seed,
            device=device,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
            started=started,
            **vars(read),
        )
    scores = read_scores(out)
    if as_json:
        print_json({"run": str(out), "model_precision": detector.info.precision, **scores})
        return
    part = {"val": "validation", "test": "test"}[scores["split"]] + (" sample" if scores["sampled"] else " part")
    mean = "" if scores["map"] is None else f", mAP {100 * scores['map']:.1f}"
    print(f"mAP50 {100 * scores['map50']:.1f}{mean} on the {part}{', by tiles' * scores['on_tiles']}.")
    print(f"The model is in {out}. It detects from a score of {detector.info.min_score:.2f}.")
    print(f"Its curves and scores are in {out / PAGE}.")
