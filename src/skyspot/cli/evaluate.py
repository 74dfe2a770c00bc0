"""`skyspot evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from skyspot.cli.console import print_json, print_table, progress_bar
from skyspot.cli.data_options import Data, parse_scales, with_read_options
from skyspot.cli.options import Device, Flips, Json, Scales
from skyspot.formats.options import ReadOptions

if TYPE_CHECKING:
    from skyspot.api.evaluate import Evaluation
    from skyspot.scoring.scores import Scores


@with_read_options
def evaluate(
    data: Data,
    read: ReadOptions,
    model: Annotated[
        str | None, Option("--model", "-m", metavar="MODEL", help="A run folder, or a .safetensors or .onnx file.")
    ] = None,
    detections: Annotated[
        Path | None,
        Option("--detections", metavar="FILE", help="Results to score: CSV, a map layer, COCO, DOTA or VisDrone."),
    ] = None,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, val, test, val,test or all. Default: val, or else all not trained on."),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(metavar="NAME", help="coco, voc07, voc12, dota or visdrone. Default: COCO's matching with no cap."),
    ] = None,
    max_detections: Annotated[int | None, Option(metavar="N", help="A cap in place of the protocol's own.")] = None,
    scales: Scales = "1",
    flips: Flips = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a model, or anyone's detections, on labelled imagery."""
    from skyspot.api import evaluate as api

    with progress_bar() as progress:
        evaluation = api.evaluate(
            data,
            model,
            detections=detections,
            split=split,
            protocol=protocol,
            max_detections=max_detections,
            scales=parse_scales(scales),
            flips=flips,
            device=device,
            progress=progress,
            **vars(read),
        )
    if as_json:
        print_json(evaluation.to_json())
    else:
        _print_tables(evaluation.scores)
        _print_summary(evaluation)


def _print_tables(scores: "Scores") -> None:
    rows = [
        [
            name,
            f"{row.objects:,}",
            *map(_percent, (row.ap50, row.ap, row.precision, row.recall, row.f1)),
            _bias(row.count_bias),
        ]
        for name, row in scores.classes.items()
    ]
    print_table(["Class", "Objects", "AP50", "AP", "P", "R", "F1", "Count bias"], rows)
    sizes = [
        [name, f"{row.objects:,}", _percent(row.ap50), _percent(row.ap)]
        for name, row in scores.sizes.items()
        if row.objects
    ]
    if sizes:
        print_table(["Size, px", "Objects", "AP50", "AP"], sizes)


def _print_summary(evaluation: "Evaluation") -> None:
    from skyspot.inference.passes import ONE_PASS

    scores, intervals = evaluation.scores, evaluation.intervals
    unit = "tiles, not whole scenes" if evaluation.on_tiles else "whole image" + "s" * (scores.images != 1)
    lines = {
        "Data": f"{evaluation.split}; {scores.objects:,} objects in {scores.images:,} {unit}",
        "Protocol": scores.protocol.describe(),
    }
    if (passes := evaluation.passes) != ONE_PASS:
        lines["Passes"] = f"scales {passes.spelt}" + ", with flips" * passes.flips
    if scores.official:
        figures = ", ".join(
            f"{name.upper().replace('_', ' ')} {_percent(value if value >= 0 else None)}"
            for name, value in scores.official.items()
        )
        lines["Official"] = figures + " (classes weighted by their images)" * scores.protocol.weighted
    for name, mean, interval in (
        ("mAP50", scores.map50, intervals and intervals.map50),
        ("mAP", scores.map, intervals and intervals.map),
    ):
        if mean is not None:
            lines[name] = _percent(mean)
        if intervals and interval:
            lines[name] += f" (95% interval {' to '.join(map(_percent, interval))}, over {intervals.unit})"
    lines["Best F1"] = (
        f"{_percent(scores.f1)} at a score of {scores.best_score:.3g}: "
        f"precision {_percent(scores.precision)}, recall {_percent(scores.recall)}"
    )
    lines["Counts"] = f"bias {_bias(scores.count_bias)}, mean error {scores.count_error:.1f} objects an image"
    rates = {"megapixel": scores.false_alarms_per_megapixel, "km²": scores.false_alarms_per_km2}
    lines["False alarms"] = ", ".join(
        [f"{scores.false_alarms:,}", *(f"{rate:,.2f} per {area}" for area, rate in rates.items() if rate is not None)]
    )
    for name, text in lines.items():
        print(f"{name:14}{text}")


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def _bias(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:+.1%}"
