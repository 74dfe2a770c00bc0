"""Score a model, or anyone's detections, on labelled imagery."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from skyspot.api import models
from skyspot.api.benchmark import Benchmark
from skyspot.api.evaluation import Evaluation
from skyspot.errors import SkyspotError
from skyspot.formats.options import ReadOptions
from skyspot.inference.finder import Finder
from skyspot.inference.passes import ONE_PASS, Passes
from skyspot.progress import Progress, silent
from skyspot.report.page import check_page
from skyspot.scoring.protocols import choose_protocol


def evaluate(
    data: str | Path,
    model: str | Path | None = None,
    *,
    detections: str | Path | None = None,
    out: str | Path | None = None,
    split: str | None = None,
    protocol: str | None = None,
    max_detections: int | None = None,
    scales: Sequence[float] = ONE_PASS.scales,
    flips: bool = False,
    device: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **reading: Any,
) -> Evaluation:
    """Score either a model or a file of detections.

    Args:
        data: The labelled imagery.
        model: A run folder or model file. It runs as `detect` runs it, down to a score that does not cut the curve.
        detections: Results from any tool: skyspot's CSV or layers, COCO results, or a folder of DOTA or VisDrone files.
        out: An HTML page to write.
        split: "train", "val", "test", several such as "val,test", or "all". By default the declared validation split,
            or else all that the model did not train on.
        protocol: A benchmark's rules. By default COCO's matching with no cap, or distance between centers for points.
        max_detections: A cap in place of the protocol's own.
        scales, flips: Multi-scale testing of a model, as in `Detector.detect`.
        reading: Any of `ReadOptions`, such as `labels=`. With `oriented=True`, or an oriented model and rotated
            labels, overlap is that of polygons.
    """
    if model is not None and detections is not None:
        raise SkyspotError("Both a model and --detections were given. Give the one that is to be scored.")
    read, passes = ReadOptions(**reading), Passes(tuple(scales), flips)
    if detections is not None and passes != ONE_PASS:
        raise SkyspotError("--scales and --flips change how a model runs. Leave them out with --detections.")
    choose_protocol(protocol, max_detections=max_detections)  # a mistyped name is refused before any work
    if out is not None:
        check_page(out, overwrite=overwrite)

    benchmark = partial(
        Benchmark, data, read, split=split, protocol=protocol, max_detections=max_detections, progress=progress
    )
    if detections is not None:
        evaluation = benchmark([None]).score_file(detections)
    elif model is not None:
        finder = Finder(*models.open_model(model, device)).with_passes(passes)
        evaluation = benchmark([finder.info]).score_model(model, finder)
    else:
        raise SkyspotError("There is nothing to score. Give a model with -m, or a results file with --detections.")
    if out is not None:
        progress("Drawing", 1)
        evaluation.page().save(out, overwrite=overwrite)
    return evaluation
