"""`tests/stored` holds a run in each released format, trained on `write_squares`. Never write those files again."""

import json
import shutil
from pathlib import Path

import pytest
from toy_data import write_squares

import skyspot
from skyspot.spec.run_folder import read_scores

RUNS = sorted(Path(__file__).parents[1].glob("stored/format-*"))


@pytest.mark.parametrize("file", ["model.onnx", "model.safetensors"])
@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_model_still_finds_its_objects(tmp_path, run, file):
    data = write_squares(tmp_path, images=3, seed=7).parent
    assert skyspot.evaluate(data, run / file).scores.map50 > 0.9


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_run_still_resumes(tmp_path, monkeypatch, run):
    # Another GDAL may write the same pixels as other bytes, which would count as other images.
    monkeypatch.setattr("skyspot.training.data.record_training", lambda _: skyspot.load(run).info.trained_on[-1])
    copy = shutil.copytree(run, tmp_path / "run")
    skyspot.train(write_squares(tmp_path / "data").parent, copy, epochs=61, resume=True)
    assert read_scores(copy)["steps"] == read_scores(run)["steps"] + 4
    assert read_scores(copy)["map50"] > 0.9
    recipe = json.loads((copy / "settings.json").read_text())["recipe"]
    assert (recipe["optimizer"], recipe["false_alarm_share"], recipe["contrast"]) == ("adamw", 0, 0)
