"""An ablation's results as tables, with the spread over seeds and two tests of each difference."""

import math
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skyspot.files import replacing
from skyspot.formats.layers.spreadsheet import write_rows
from skyspot.scoring.significance import paired_t_test, welch_t_test

METRICS = {"P": "precision", "R": "recall", "mAP50": "map50", "AP": "map"}


@dataclass(frozen=True)
class Variant:
    """One row. `runs` holds the contents of each seed's `scores.json`."""

    name: str
    runs: Sequence[Mapping[str, Any]]
    parameters: int
    gflops: float
    latency_ms: float | None

    def percent(self, metric: str, class_name: str | None = None) -> list[float]:
        """A score over the seeds; empty where it is undefined."""
        values = [(run if class_name is None else run["classes"][class_name])[metric] for run in self.runs]
        return [100 * value for value in values if value is not None]

    @property
    def class_names(self) -> list[str]:
        return [name for name, scores in self.runs[0]["classes"].items() if scores["objects"]]


def figures(variant: Variant, baseline: Variant) -> dict[str, str | float | None]:
    """Every figure of one row, by column name. Scores are in percent; None is a figure that cannot be had."""
    row: dict[str, str | float | None] = {"variant": variant.name, "seeds": len(variant.runs)}
    series = {name: variant.percent(metric) for name, metric in METRICS.items()}
    for title, metric in (("AP50", "ap50"), ("AP", "ap")):
        series |= {f"{title} {name}": variant.percent(metric, name) for name in variant.class_names}
    for name, values in series.items():
        row[name] = statistics.fmean(values) if values else None
        row[f"{name} sd"] = statistics.stdev(values) if len(values) > 1 else None

    def class_ap50s(side: Variant) -> list[float]:
        return [statistics.fmean(side.percent("ap50", name)) for name in side.class_names]

    own, base = variant.percent("map50"), baseline.percent("map50")
    t, p = paired_t_test(class_ap50s(baseline), class_ap50s(variant))
    tests = {
        "mAP50 gain": statistics.fmean(own) - statistics.fmean(base),
        "p over seeds": welch_t_test(base, own)[1],
        "t over classes": t,
        "p over classes": p,
    }
    row |= {name: None if variant is baseline or math.isnan(value) else value for name, value in tests.items()}
    return row | {"M parameters": variant.parameters / 1e6, "GFLOPs": variant.gflops, "ms": variant.latency_ms}


def write_csv(variants: Sequence[Variant], path: Path) -> None:
    rows = [figures(variant, variants[0]) for variant in variants]
    with replacing(path) as draft:
        write_rows(draft, list(rows[0]), (row.values() for row in rows))


def is_ablation_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline().startswith(b"variant,seeds,")


def markdown(variants: Sequence[Variant]) -> str:
    """The main table, and one each of AP50 and AP by class. The first variant is the baseline."""
    rows = [figures(variant, variants[0]) for variant in variants]
    run, names = variants[0].runs[0], variants[0].class_names
    columns = dict.fromkeys(METRICS, ".1f") | {
        "mAP50 gain": "+.1f",
        "p over seeds": ".3f",
        "t over classes": ".2f",
        "p over classes": ".3f",
        "M parameters": ".2f",
        "GFLOPs": ".1f",
        "ms": ".0f",
    }
    method = (
        f"Mean ± standard deviation over {len(variants[0].runs)} seeds of {run['steps']:,} steps each, on the "
        f"{run['split']} part ({run['objects']:,} objects, {'tiles' if run['on_tiles'] else 'whole scenes'}; protocol: "
        f"{run['protocol']}). Both tests compare a row with the baseline: Welch's on the seeds' mAP50, and the paired "
        "one on the classes' AP50, baseline minus row. Parameters are fused; GFLOPs and ms are for 640 x 640 px."
    )
    by_class = [_table(rows, {f"{title} {name}": ".1f" for name in names}) for title in ("AP50", "AP")]
    return "\n\n".join([method, _table(rows, columns), *by_class]) + "\n"


def _table(rows: Sequence[Mapping[str, Any]], formats: Mapping[str, str]) -> str:
    def cell(row: Mapping[str, Any], column: str) -> str:
        value, spread = row[column], row.get(f"{column} sd")
        return "" if value is None else format(value, formats[column]) + ("" if spread is None else f" ± {spread:.1f}")

    lines = [["Variant", *map(_as_text, formats)], ["---", *["---:"] * len(formats)]]
    lines += [[_as_text(row["variant"]), *(cell(row, column) for column in formats)] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _as_text(name: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(name.split()))
