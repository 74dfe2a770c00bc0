import json
import socket
import sys
from pathlib import Path

import geopandas
import pytest
from toy_data import QUICK, as_flags, write_squares

import skyspot
from skyspot.cli.app import main
from skyspot.nn.devices import pick_device
from skyspot.spec.settings import Length


@pytest.fixture
def train(tmp_path, monkeypatch, capsys):
    """Runs the command on a folder named `data`, and gives its exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    write_squares(Path("data"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["skyspot", "train", "-o", "run", *as_flags(QUICK), *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_json_is_all_that_is_on_standard_output(train):
    status, out, _ = train("data", "--epochs=1", "--json")
    assert (status, json.loads(out)["steps"], json.loads(out)["split"]) == (0, 4, "val")


def test_a_run_goes_to_the_home_folder_past_a_locked_history_and_an_unusable_gpu(train, monkeypatch, tmp_path):
    def replace_unless_locked(draft, path):
        if path.name == "history.csv" and path.exists():
            raise PermissionError(13, "Access is denied")  # as Windows answers while a spreadsheet shows the file
        return replace(draft, path)

    replace, run = Path.replace, tmp_path / "home" / "run"
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    monkeypatch.setattr("skyspot.api.models._gpu_present", lambda: True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(run.parent))
    status, _, notices = train("data", "--epochs=1", "-o", "~/run")
    assert status == 0
    assert "open in another program" in notices
    assert ("cannot use it" in notices) == (pick_device().type == "cpu")
    assert (run / "state.safetensors").stat().st_mode == (run / "scores.json").stat().st_mode


def cut_short(path):
    path.write_bytes(path.read_bytes()[:2000])


@pytest.mark.parametrize("name", [f"scene{index}.tif" for index in range(10)])
def test_a_truncated_image_in_any_part_is_refused_before_the_first_step(train, monkeypatch, name):
    monkeypatch.setattr("skyspot.training.learner.Learner.learn", lambda *_: pytest.fail("training began"))
    cut_short(Path("data", name))
    status, out, error = train("data")
    assert (status, out) == (2, "")
    assert name in error
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("damage", "arguments", "words"),
    [
        (lambda: Path("data/scene3.tif").unlink(), ["data"], "scene3.tif"),
        (lambda: Path("data/scene3.tif").write_bytes(b""), ["data"], "scene3.tif"),
        (lambda: Path("data/labels.csv").write_bytes(b""), ["data"], "labels.csv"),
        (lambda: Path("data/labels.csv").write_bytes(bytes(range(256))), ["data"], "labels.csv"),
        (lambda: Path("m.safetensors").write_text("no"), ["data", "--weights=m.safetensors"], "m.safetensors"),
        (lambda: None, ["nowhere"], "nowhere"),
        (lambda: None, ["data", "--minutes=0"], "above 0"),
        (lambda: None, ["data", "--minutes=1", "--epochs=1"], "one of them"),
        (lambda: None, ["data", "--model=yolov8"], "yolov7-tiny"),
        (lambda: None, ["data", "--recipe=zhou"], "zhao-dior"),
        (lambda: None, ["data", "--device=tpu"], "cpu"),
    ],
)
def test_bad_input_is_one_message_and_no_run(train, damage, arguments, words):
    damage()
    status, out, error = train(*arguments)
    assert (status, out, error.count("Error:")) == (2, "", 1)
    assert words in error.partition("Error:")[2]
    assert not Path("run").exists()


def test_the_demo_maps_a_new_scene_with_no_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
    # Steps in place of minutes, so that the result does not depend on the machine's speed.
    monkeypatch.setattr("skyspot.training.plan.plan_length", lambda *_: Length(steps=200))
    demo = skyspot.demo(tmp_path / "demo")
    assert demo.map50 > 0.8
    found, truth = (geopandas.read_file(path, layer=0) for path in (demo.layer, tmp_path / "demo" / "new-labels.gpkg"))
    assert found.crs == truth.crs == "EPSG:32631"
    assert found.centroid.within(truth.union_all()).mean() > 0.8
    assert demo.picture.read_bytes().startswith(b"\x89PNG")
    with pytest.raises(skyspot.SkyspotError, match="already exists"):
        skyspot.demo(tmp_path / "demo")
