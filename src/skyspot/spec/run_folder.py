"""The names of the files in a training run's folder."""

import json
from pathlib import Path
from typing import Any

WEIGHTS = "model.safetensors"
EXPORT = "model.onnx"
SETTINGS = "settings.json"
HISTORY = "history.csv"
STATE = "state.safetensors"
SCORES = "scores.json"
PAGE = "report.html"
ALL_FILES = (STATE, EXPORT, WEIGHTS, SCORES, PAGE, SETTINGS, HISTORY)


def read_scores(run: Path) -> dict[str, Any]:
    return json.loads((run / SCORES).read_text(encoding="utf-8"))
