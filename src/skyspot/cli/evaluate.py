"""`skyspot evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from skyspot.cli.console import print_json, print_table, progress_bar
from skyspot.cli.data_options import Data, with_read_options
from skyspot.cli.options import (
    MODEL_HELP,
    Device,
    Flips,
    Json,
    MaxDetections,
    Overwrite,
    PageOut,
    Protocol,
    Scales,
    Split,
    parse_scales,
)
from skyspot.formats.options import ReadOptions


@with_read_options
def evaluate(
    data: Data,
    read: ReadOptions,
    model: Annotated[str | None, Option("--model", "-m", metavar="MODEL", help=MODEL_HELP)] = None,
    detections: Annotated[
        Path | None,
        Option("--detections", metavar="FILE", help="Results to score: CSV, a map layer, COCO, DOTA or VisDrone."),
    ] = None,
    out: PageOut = None,
    split: Split = None,
    protocol: Protocol = None,
    max_detections: MaxDetections = None,
    scales: Scales = "1",
    flips: Flips = False,
    device: Device = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score a model, or anyone's detections, on labelled imagery."""
    from skyspot.api.evaluate import evaluate
    from skyspot.scoring.tables import class_table, size_table

    with progress_bar() as progress:
        evaluation = evaluate(
            data,
            model,
            detections=detections,
            out=out,
            split=split,
            protocol=protocol,
            max_detections=max_detections,
            scales=parse_scales(scales),
            flips=flips,
            device=device,
            overwrite=overwrite,
            progress=progress,
            **vars(read),
        )
    if as_json:
        print_json(evaluation.to_json())
        return
    scores = evaluation.scores.to_json()
    for table in (class_table(scores), size_table(scores)):
        if table.rows:
            print_table(table.header, table.rows)
    for name, text in evaluation.summary.items():
        print(f"{name:14}{text}")
