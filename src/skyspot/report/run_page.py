"""The page that each training run writes."""

import csv
import json
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from skyspot.report import charts
from skyspot.report.page import Page, Plate, Section
from skyspot.report.score_page import TERMS, headline
from skyspot.scoring.tables import class_table, size_table
from skyspot.spec import run_folder

log = logging.getLogger(__name__)

History = dict[str, np.ndarray]
"""The columns of a run's history, with NaN where a row has no value."""

SCORE_NAMES = {"map50": "mAP50, %", "map": "mAP, %"}


def run_page(run: Path) -> Page:
    scores, history = run_folder.read_scores(run), read_history(run)
    settings = json.loads((run / run_folder.SETTINGS).read_text(encoding="utf-8"))
    recipe, network = settings["recipe"], settings["info"]["architecture"]
    part = {"val": "validation", "test": "test"}[scores["split"]] + (" sample" if scores["sampled"] else " part")
    length = f"{scores['steps']:,} steps"
    if "seconds" in history:
        length += f" ({history['epoch'][-1]:,.1f} epochs) in {history['seconds'][-1] / 60:,.1f} min"
    facts = {
        "Scored on": f"the {part}: {scores['objects']:,} objects in {scores['images']:,} "
        + ("tiles" if scores["on_tiles"] else "images"),
        "Threshold": f"{scores['best_score']:.3g}, where F1 is best",
        "Length": length + ("" if scores["finished"] else "; stopped early, and --resume goes on"),
        "Batches": f"{recipe['batch']} crops of {recipe['crop_px']} px, at scale {recipe['scale']:.3g}",
        "Network": f"{network['backbone']} backbone, with strides {', '.join(map(str, network['strides_px']))}",
    }
    sections = [Section("Final scores", TERMS, tables=[class_table(scores), size_table(scores)])]
    if history:
        plates = training_plates({run.name: history})
        sections.insert(0, Section("Training", f"The numbers are in {run_folder.HISTORY}.", plates=plates))
    return Page(f"Training run {run.resolve().name}", sections, headline(scores), facts)


def read_history(run: Path) -> History:
    """Empty if there is none to read: a model is whole without it."""
    path = run / run_folder.HISTORY
    if not path.is_file():
        return {}
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
        return {column: np.array([float(row[column] or "nan") for row in rows]) for column in ("epoch", *rows[0])}
    except (OSError, LookupError, ValueError, csv.Error):
        log.warning("%s is not as training wrote it, so its curves are left out.", path)
        return {}


def training_plates(runs: Mapping[str, History]) -> list[Plate]:
    """Each loss and each score against the epoch, with the runs overlaid."""
    losses: dict[str, dict[str, charts.Curve]] = {}
    scores: dict[str, dict[str, charts.Curve]] = {}
    for name, history in runs.items():
        for column, values in history.items():
            known = ~np.isnan(values)
            if column.endswith("_loss"):
                title = column.replace("_", " ").capitalize()
                losses.setdefault(title, {})[name] = history["epoch"][known], values[known]
            elif column in SCORE_NAMES and known.any():
                scores.setdefault(SCORE_NAMES[column], {})[name] = history["epoch"][known], 100 * values[known]
    caption = (
        "Losses on the training crops, then scores on each run's validation sample, against the epoch: as many crops "
        "as cover the training imagery once. A short run validates seldom, to spend its time on training."
    )
    return [Plate("training", charts.curves([*losses.items(), *scores.items()], "Epoch", order=list(runs)), caption)]
