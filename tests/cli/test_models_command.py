import json

import pytest
from models import tiny_run
from typer.testing import CliRunner

from skyspot.api import describe
from skyspot.cli.app import app
from skyspot.errors import SkyspotError
from skyspot.spec.architecture import ARCHITECTURES


def models(*arguments):
    return CliRunner().invoke(app, ["models", *map(str, arguments)], catch_exceptions=False).stdout


def test_lists_every_preset():
    rows = [line.split() for line in models().splitlines()]
    assert ["yolov7", "80", "37,622,682", "36,905,341", "104.5"] in rows
    assert set(ARCHITECTURES) <= {row[0] for row in rows if row}


def test_a_preset_with_changes_as_json():
    found = json.loads(models("yolov7", "--classes", 5, "--set", "head=decoupled", "--json"))
    assert (found["parameters"], found["parameters_fused"], found["latency_ms"]) == (36_843_514, 36_819_546, None)
    assert 100 < found["gflops"] < 110


def test_a_stored_model_in_each_form(tmp_path):
    run = tiny_run(tmp_path)
    found = [json.loads(models(path, "--json")) for path in (run, run / "model.onnx", run / "model.safetensors")]
    assert len({one["parameters"] for one in found}) == 1
    assert found[0]["classes"] == 2
    assert ["strides_px", "[4,", "8]"] in [line.split() for line in models(run).splitlines()]
    with pytest.raises(SkyspotError, match="cannot change"):
        models(run, "--classes", 3)


def test_latency_is_measured_on_request(monkeypatch):
    monkeypatch.setattr(describe, "QUOTED_SIDE_PX", 64)
    found = json.loads(models("yolov7-tiny", "--set", "strides_px=[4]", "--latency", "--device", "cpu", "--json"))
    assert found["latency_ms"] > 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["yolov8"], "skyspot-s, skyspot-m"),
        (["yolov7", "--classes", 0], "one class"),
        (["yolov7", "--set", "scf=1"], "sfc"),
    ],
)
def test_bad_input(arguments, complaint):
    with pytest.raises(SkyspotError, match=complaint):
        models(*arguments)
