"""What a run writes to its folder as it goes, and reads back to resume."""

import csv
import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from skyspot.errors import SkyspotError
from skyspot.files import DRAFT_PREFIX, replacing
from skyspot.nn.weights import read_safetensors, write_safetensors
from skyspot.spec import run_folder
from skyspot.spec.metadata import parse_info
from skyspot.spec.settings import FalseAlarm, RunSettings

logger = logging.getLogger(__name__)

INFO_KEY, RECORD_KEY = "skyspot-info", "skyspot-run"
SET_ELSEWHERE = {"trained_on", "min_score", "precision", "size"}  # no settings; the model files hold them


class RunRecord(BaseModel):
    """All of a run's state that is not a tensor."""

    settings: RunSettings
    history: list[dict[str, float | int | None]] = []
    elapsed_s: float = 0.0
    setup_s: float = 0.0
    validation_share: float | None = None  # of the validation ground; set once the speed is known
    best_fitness: float = -1.0
    false_alarms: list[FalseAlarm] = []
    searched_at: float = 0.0  # the share of the run at which those were last looked for
    finished: bool = False  # the schedule has run to its end


def save_checkpoint(folder: Path, tensors: Mapping[str, Tensor], record: RunRecord) -> None:
    """The state is one file, replaced whole. The settings and history beside it are copies for people to read."""
    metadata = {INFO_KEY: record.settings.info.model_dump_json(), RECORD_KEY: record.model_dump_json()}
    write_safetensors(tensors, metadata, folder / run_folder.STATE)
    save_readable(folder, record)


def save_readable(folder: Path, record: RunRecord) -> None:
    with replacing(folder / run_folder.SETTINGS) as draft:
        draft.write_text(record.settings.model_dump_json(indent=2, exclude={"info": SET_ELSEWHERE}), encoding="utf-8")
    path = folder / run_folder.HISTORY
    try:
        with replacing(path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in record.history for key in row)))
            writer.writeheader()
            writer.writerows(record.history)
    except SkyspotError as error:
        if not isinstance(error.__cause__, PermissionError):  # on Windows, a spreadsheet locks the file that it shows
            raise
        logger.warning(
            "%s is open in another program, so it is out of date. Close it: the next checkpoint, or --resume, "
            "writes all its rows.",
            path,
        )


def save_scores(folder: Path, scores: Mapping[str, object]) -> None:
    with replacing(folder / run_folder.SCORES) as draft:
        draft.write_text(json.dumps(scores, indent=2), encoding="utf-8")


def load_checkpoint(folder: Path) -> tuple[dict[str, Tensor], RunRecord]:
    path = folder / run_folder.STATE
    try:
        tensors, metadata = read_safetensors(path)
        parse_info(metadata.get(INFO_KEY), path)  # refuses a newer format by name
        return tensors, RunRecord.model_validate_json(metadata.get(RECORD_KEY, ""))
    except (SafetensorError, OSError, ValidationError) as error:
        raise SkyspotError(
            f"{path} is missing or damaged, so the run cannot be resumed.\n"
            f"To go on from its weights, train a new run with --weights {folder}."
        ) from error


def remove_stale_files(folder: Path, weights: bool) -> None:
    """Remove what a newer checkpoint outdates, and any drafts that a killed process left."""
    for draft in folder.glob(f"{DRAFT_PREFIX}*"):
        shutil.rmtree(draft, ignore_errors=True)
    current = {run_folder.STATE, run_folder.SETTINGS, run_folder.HISTORY, *([] if weights else [run_folder.WEIGHTS])}
    for name in set(run_folder.ALL_FILES) - current:
        (folder / name).unlink(missing_ok=True)
