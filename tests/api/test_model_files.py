import json
import logging
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from models import tiny_info, tiny_run
from typer.testing import CliRunner

from skyspot.api import models
from skyspot.api.export import export
from skyspot.api.models import open_model
from skyspot.cli.app import app
from skyspot.errors import SkyspotError
from skyspot.inference.openvino_runtime import OpenVinoRuntime
from skyspot.nn.runtime import TorchRuntime

LEVELS = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("interrupted"), exported=False)


def python(script, *arguments, **options):
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_every_form_of_a_model_opens_on_its_engine_and_agrees(run, interrupted):
    forms = {
        run: OpenVinoRuntime,
        str(run / "model.onnx"): OpenVinoRuntime,
        run / "model.safetensors": TorchRuntime,
        interrupted: TorchRuntime,
    }
    expected_boxes, expected_scores = OpenVinoRuntime(run / "model.onnx", exact=True)(LEVELS)
    for model, engine in forms.items():
        runtime, info = open_model(model, "cpu")
        assert isinstance(runtime, engine)
        assert info == tiny_info()
        boxes, scores = runtime(LEVELS)
        np.testing.assert_allclose(boxes, expected_boxes, atol=3)  # both may compute in bf16
        np.testing.assert_allclose(scores, expected_scores, atol=0.01)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("absent", None, "no such model"),
        ("", None, "holds no model"),
        ("x" * 300, None, "could not be read|no such model"),
        ("model.onnx", b"", "is empty"),
        ("model.safetensors", b"", "is empty"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1", "not a whole ONNX file"),
        ("model.safetensors", b"<html>Not found</html>", "cannot be read as safetensors"),
        ("scene.tif", b"II*", "not a skyspot model"),
    ],
)
def test_what_is_not_a_model_is_refused(tmp_path, name, content, complaint):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SkyspotError, match=complaint):
        open_model(tmp_path / name, "cpu")


@pytest.mark.parametrize("name", ["best.pt", "model.onnx", "model.safetensors"])
def test_a_pickle_is_refused_and_never_run(tmp_path, name):
    class LeavesAMark:
        def __reduce__(self):
            return Path.touch, (tmp_path / "mark",)

    (tmp_path / name).write_bytes(pickle.dumps(LeavesAMark()))
    with pytest.raises(SkyspotError, match=name):
        open_model(tmp_path / name)
    assert not (tmp_path / "mark").exists()


def test_an_export_cannot_be_sent_to_a_gpu(run):
    with pytest.raises(SkyspotError, match="--device cuda needs its weights"):
        open_model(run / "model.onnx", "cuda")


def test_a_gpu_that_pytorch_cannot_use_leaves_the_export_running(run, monkeypatch, caplog):
    monkeypatch.setattr(models, "_gpu_present", lambda: True)
    monkeypatch.setattr("skyspot.nn.devices.pick_device", lambda: "cpu")
    monkeypatch.setattr(models, "log", logging.getLogger("test"))
    with caplog.at_level(logging.INFO):
        assert isinstance(open_model(run)[0], OpenVinoRuntime)
    assert "cannot use it" in caplog.text


def test_the_small_install_runs_exports_and_gives_the_install_line_for_the_rest(run, interrupted, tmp_path):
    script = """
import logging, sys, numpy as np
from skyspot.errors import TRAIN_EXTRA_MODULES, SkyspotError
from skyspot.api import models
from skyspot.api.export import export
run, interrupted, out = sys.argv[1:]

models._gpu_present = lambda: False
models.open_model(run)[0](np.zeros((32, 32, 3), np.uint8))
export(run, out)
models.open_model(out)
assert not TRAIN_EXTRA_MODULES & set(sys.modules)

sys.modules.update(dict.fromkeys(TRAIN_EXTRA_MODULES))
for job in (models.open_model, lambda model: export(model, out, overwrite=True)):
    try:
        job(interrupted)
    except SkyspotError as error:
        print(error)
logging.basicConfig(level=logging.INFO)
models._gpu_present = lambda: True
models.open_model(run)
"""
    done = python(script, run, interrupted, tmp_path / "out.onnx")
    assert done.stdout.count("pip install") == 2
    assert "has a GPU" in done.stderr and "pip install" in done.stderr and "on the CPU" in done.stderr


def test_export_and_detection_are_silent_send_nothing_and_leave_the_users_settings_alone(tmp_path):
    # In a process of its own, since these libraries turn their telemetry off when they see pytest or CI.
    script = """
import atexit, os, pathlib, socket, sys
attempts = []
OPT_OUTS = {"openvino": "OPENVINO_TELEMETRY_OPTOUT", "nncf": "OPENVINO_TELEMETRY_OPTOUT",
            "onnxruntime": "ORT_DISABLE_TELEMETRY"}

def record_and_block(event, arguments):
    connects = event.startswith(("socket.connect", "socket.send", "socket.getaddr", "socket.gethostby", "urllib."))
    # ONNX Runtime would send from native code, which no hook sees, so it may not even load without its opt-out.
    loads = event == "import" and arguments[0] in OPT_OUTS and os.environ.get(OPT_OUTS[arguments[0]]) != "1"
    if connects or loads:
        attempts.append((event, arguments[0]))
        raise PermissionError("blocked by the test")

sys.addaudithook(record_and_block)
with socket.create_server(("127.0.0.1", 0)) as own, socket.socket() as client:
    try:
        client.connect(own.getsockname())
    except PermissionError:
        attempts.pop()
    else:
        sys.exit("the mock blocks nothing")
atexit.register(lambda: attempts and print(attempts))

import numpy as np
from models import tiny_info, tiny_run
from skyspot.api.models import open_model
from skyspot.nn.quantization import quantize_onnx

run, levels = tiny_run(pathlib.Path("run")), np.arange(64 * 64 * 3).astype(np.uint8).reshape(64, 64, 3)
quantize_onnx(run / "model.onnx", [levels], tiny_info(), run / "model.onnx")
for model in (run, run / "model.safetensors"):
    open_model(model, "cpu")[0](levels)
assert not set(OPT_OUTS.values()) & set(os.environ)
"""
    home = tmp_path / "home"
    home.mkdir()
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    environment |= dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), str(home))
    environment |= {"PYTHONPATH": str(Path(__file__).parents[1]), "SKYSPOT_CACHE": str(tmp_path / "cache")}
    done = python(script, cwd=tmp_path, env=environment)
    assert (done.stdout, done.stderr) == ("", "")
    assert not list(home.iterdir())


def test_a_finished_run_exports_the_model_that_detect_runs(run, tmp_path):
    assert export(run, tmp_path / "new" / "ships.onnx") == tiny_info()
    assert (tmp_path / "new" / "ships.onnx").read_bytes() == (run / "model.onnx").read_bytes()


def test_the_command_exports_weights(interrupted, tmp_path):
    out = tmp_path / "ships.onnx"
    result = CliRunner().invoke(app, ["export", str(interrupted), "-o", str(out), "--json"])
    assert json.loads(result.stdout)["precision"] == "float32"
    assert open_model(out)[1] == tiny_info()


def test_export_replaces_nothing_unasked_and_never_its_input(run, tmp_path):
    out = tmp_path / "ships.onnx"
    out.write_text("mine")
    with pytest.raises(SkyspotError, match="already exists"):
        export(run, out)
    assert out.read_text() == "mine"
    export(run, out, overwrite=True)
    with pytest.raises(SkyspotError, match="the model itself"):
        export(out, out, overwrite=True)
    with pytest.raises(SkyspotError, match=r"ends in \.onnx"):
        export(run, run / "model.safetensors", overwrite=True)
