"""Score several models, or files of results, on the same imagery, and test their differences."""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from skyspot.api.benchmark import Benchmark
from skyspot.api.describe import describe, measure_latency_ms
from skyspot.api.evaluation import Evaluation
from skyspot.api.models import find_model, is_model, open_model, read_info, short_names
from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.formats.options import ReadOptions
from skyspot.formats.text import check_file, listed
from skyspot.inference.finder import Finder
from skyspot.progress import Progress, silent
from skyspot.report.page import Page, check_page
from skyspot.scoring.intervals import Intervals, paired_bootstrap
from skyspot.scoring.protocols import choose_protocol
from skyspot.scoring.scores import Scores
from skyspot.scoring.significance import paired_t_test
from skyspot.spec.metadata import QUOTED_SIDE_PX
from skyspot.table import Table, percent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cost:
    """For one input of 640 × 640 px. All are None for a file of results, and the first two without PyTorch."""

    parameters: int | None = None  # fused, as it detects
    gflops: float | None = None
    latency_ms: float | None = None
    runtime: str | None = None  # what ran it, for both the scores and the time


@dataclass(frozen=True)
class Difference:
    """A model less the baseline, in fractions.

    Attributes:
        intervals: From the paired bootstrap; None where the objects are all in one place.
        t, p: Of the paired t-test over the classes' AP50. None with one class; t also where it is infinite.
    """

    map50: float
    map: float | None
    intervals: Intervals | None
    t: float | None
    p: float | None


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each by the model's name. The first model is the baseline, which has no `Difference`."""

    evaluations: Mapping[str, Evaluation]
    costs: Mapping[str, Cost]
    differences: Mapping[str, Difference]

    def __repr__(self) -> str:
        scores = (f"{name} {each.scores.map50:.3f}" for name, each in self.evaluations.items())
        return f"<Comparison by mAP50: {', '.join(scores)}>"

    @property
    def facts(self) -> dict[str, str]:
        """What all were scored on and by which rules, and what may make the comparison unfair."""
        summary = next(iter(self.evaluations.values())).summary
        files = [name for name, cost in self.costs.items() if cost.runtime is None]
        runtimes = {cost.runtime for cost in self.costs.values()} - {None}
        facts: dict[str, str] = {
            name: text for name, text in summary.items() if name in ("Data", "Protocol", "Rare classes")
        }
        if len(self.costs) - len(files) > 1:
            facts["Data"] = facts["Data"].replace("the model", "the models")
        if files:
            facts["Not checked"] = f"whether the model behind {listed(files)} trained on these images"
        if len(runtimes) > 1:
            facts["Speed"] = (
                "the models ran in different runtimes or precisions, so their times do not compare the networks"
            )
        return facts

    @property
    def tables(self) -> tuple[Table, Table]:
        """The scores and costs, and the differences."""
        rows = []
        for name, evaluation in self.evaluations.items():
            scores, cost = evaluation.scores, self.costs[name]
            millions = cost.parameters and cost.parameters / 1e6
            figures = map(percent, (scores.map50, scores.map, scores.precision, scores.recall, scores.f1))
            costs = map(_number, (millions, cost.gflops, cost.latency_ms), (".2f", ".1f", ".1f"))
            rows.append([name, *figures, *costs, cost.runtime or "-"])
        tests = [
            [
                name,
                *(percent(each.map50, "+"), _range(each.intervals.map50 if each.intervals else None)),
                *(percent(each.map, "+"), _range(each.intervals.map if each.intervals else None)),
                *(_number(each.t, ".2f"), _number(each.p, ".2g")),
            ]
            for name, each in self.differences.items()
        ]
        header = [
            "Model",
            "mAP50",
            "mAP",
            "P",
            "R",
            "F1",
            "M parameters",
            "GFLOPs",
            f"ms for {QUOTED_SIDE_PX} px",
            "Runtime",
        ]
        against = f"Against {next(iter(self.evaluations))}"
        return Table(header, rows), Table([against, "mAP50", "95% interval", "mAP", "95% interval", "t", "p"], tests)

    def to_json(self) -> dict[str, Any]:
        return {
            "baseline": next(iter(self.evaluations)),
            "models": {name: each.to_json() | asdict(self.costs[name]) for name, each in self.evaluations.items()},
            "differences": {name: asdict(each) for name, each in self.differences.items()},
        }

    def page(self) -> Page:
        from skyspot.report.comparison_page import comparison_page
        from skyspot.report.run_page import read_history

        first = next(iter(self.evaluations.values()))
        runs = {name: user_path(each.source) for name, each in self.evaluations.items()}
        histories = {name: read_history(run) for name, run in runs.items()}
        scores = {name: each.scores for name, each in self.evaluations.items()}
        return comparison_page(self.facts, *self.tables, first.dataset, scores, histories, first.bands)

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self.tables)


def compare(
    data: str | Path,
    *sources: str | Path,
    out: str | Path | None = None,
    split: str | None = None,
    protocol: str | None = None,
    max_detections: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **reading: Any,
) -> Comparison:
    """Score each source as `evaluate` does, on the part of `data` that none of the models trained on.

    Args:
        sources: Two or more models or files of results. The first is the baseline.
        out: An HTML page to write.
    """
    if len(sources) < 2:
        raise SkyspotError("A comparison needs two or more models or result files. `skyspot evaluate` scores one.")
    read = ReadOptions(**reading)
    choose_protocol(protocol, max_detections=max_detections)  # a mistyped name is refused before any work
    if out is not None:
        check_page(out, overwrite=overwrite)
    named = dict(zip(short_names(sources), sources, strict=True))
    models = {name: source for name, source in named.items() if is_model(source)}
    files = {name: source for name, source in named.items() if name not in models}
    for file in files.values():
        check_file(user_path(file))
    sides = [read_info(source) if name in models else None for name, source in named.items()]
    benchmark = Benchmark(
        data, read, sides, split=split, protocol=protocol, max_detections=max_detections, progress=progress
    )

    # Files go first, so that a faulty one is refused before any model has run.
    done = {name: benchmark.score_file(file) for name, file in files.items()}
    runtimes = {}
    for name, model in models.items():
        finder = Finder(*open_model(model, device))
        done[name], runtimes[name] = benchmark.score_model(model, finder), _runtime_of(finder)
    baseline, *others = named
    differences = {name: _difference(done[name].scores, done[baseline].scores) for name in others}
    progress("Timing the models", 1)
    costs = {name: _cost(models[name], device, runtimes[name]) if name in models else Cost() for name in named}
    comparison = Comparison({name: done[name] for name in named}, costs, differences)
    if out is not None:
        progress("Drawing", 1)
        comparison.page().save(out, overwrite=overwrite)
    return comparison


def _difference(scores: Scores, baseline: Scores) -> Difference:
    test = paired_t_test(*([row.ap50 for row in side.classes.values()] for side in (scores, baseline)))
    t, p = (value if math.isfinite(value) else None for value in test)
    mean = None if scores.map is None or baseline.map is None else scores.map - baseline.map
    return Difference(scores.map50 - baseline.map50, mean, paired_bootstrap(scores, baseline), t, p)


def _runtime_of(finder: Finder) -> str:
    from skyspot.inference.openvino_runtime import OpenVinoRuntime

    return f"OpenVINO, {finder.info.precision}" if isinstance(finder.runtime, OpenVinoRuntime) else "PyTorch"


def _cost(model: str | Path, device: str | None, runtime: str) -> Cost:
    latency_ms = measure_latency_ms(model, device)
    try:
        size = describe(find_model(model).path)  # a run may bear a preset's name
    except SkyspotError as error:  # PyTorch is not installed, and the scores are worth having without it
        log.info("Parameters and GFLOPs are left out. %s", error)
        return Cost(latency_ms=latency_ms, runtime=runtime)
    return Cost(size.parameters_fused, size.gflops, latency_ms, runtime)


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _range(interval: tuple[float, float] | None) -> str:
    return "-" if interval is None else " to ".join(percent(end, "+") for end in interval)
