"""The model that ships with skyspot."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from manual import ROOT, text_of
from PIL import Image
from toy_data import write_squares

import skyspot
from skyspot.api.models import find_model, open_model, read_info
from skyspot.geometry import box_iou
from skyspot.nn.network import Network
from skyspot.nn.recovery import measure_norms
from skyspot.nn.runtime import TorchRuntime
from skyspot.nn.transfer import transfer_weights
from skyspot.nn.weights import load_weights, read_tensors
from skyspot.spec import built_in
from skyspot.spec.recipe import resolve

AIRCRAFT = 9


@pytest.fixture(scope="module")
def apron(sample_data):
    """Parked aircraft, from a satellite that the model never saw."""
    path = sample_data / "airbus-aircraft/images/54b4e42b-3667-4564-b8fa-c23122ca54d5.jpg"
    return np.array(Image.open(path))[1280:1792, 128:640]


def test_it_is_a_small_8_bit_export_of_its_recipe():
    info, (architecture, recipe) = read_info(built_in.NAME), resolve(None, built_in.NAME, {})
    assert built_in.FILE.stat().st_size <= 15e6
    assert (info.precision, info.architecture) == ("int8", architecture)
    assert (info.input.gsd_m, info.crop_px) == (0.45, recipe.crop_px)
    assert info.input.scale == recipe.scale * recipe.scan_zoom


def test_detect_takes_it_by_default_names_its_terms_and_needs_no_pytorch_or_pyproj(tmp_path):
    field = Image.fromarray(np.random.default_rng(0).integers(80, 120, (300, 400, 3), np.uint8))
    field.save(tmp_path / "east.png")
    field.save(tmp_path / "west.png")
    program = "import sys; sys.modules.update(torch=None, pyproj=None); from skyspot.cli.app import main; main()"
    command = [sys.executable, "-c", program, "detect", "east.png", "west.png", "-o", "found.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert f"Running {built_in.NAME} on the CPU" in done.stderr
    assert "research only" in done.stderr
    assert done.stderr.count("--gsd gives another") == 1
    assert "or more: 0." in done.stdout


def test_a_run_of_its_name_is_opened_only_when_named(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / built_in.NAME).mkdir()
    assert find_model(built_in.NAME).is_built_in
    shutil.copytree(ROOT / "tests/stored/format-1", built_in.NAME, dirs_exist_ok=True)
    assert "airplane" not in skyspot.load(built_in.NAME, "cpu").classes
    assert built_in.TERMS not in caplog.text
    assert "airplane" in skyspot.load(device="cpu").classes
    assert built_in.TERMS in caplog.text


def test_it_is_described_and_exported_by_name(tmp_path, caplog):
    assert skyspot.describe(built_in.NAME).classes == 10
    skyspot.export(built_in.NAME, tmp_path / "copy.onnx")
    assert (tmp_path / "copy.onnx").read_bytes() == built_in.FILE.read_bytes()
    assert built_in.TERMS in caplog.text


def test_it_is_known_by_its_content_and_not_by_a_files_name(tmp_path):
    assert find_model(shutil.copy(built_in.FILE, tmp_path / "planes.onnx")).is_built_in
    other = shutil.copy(ROOT / "tests/stored/format-1/model.onnx", tmp_path / built_in.FILE.name)
    assert not find_model(other).is_built_in
    with pytest.raises(skyspot.SkyspotError, match="no such model"):
        find_model(f"./{built_in.NAME}")


@pytest.mark.parametrize("missing", ["onnx", "safetensors", "timm"])
def test_beside_a_gpu_and_only_part_of_the_train_extra_it_runs_on_the_cpu(missing, monkeypatch, caplog):
    caplog.set_level("INFO", "skyspot")
    monkeypatch.setattr("skyspot.api.models._gpu_present", lambda: True)
    monkeypatch.setattr("skyspot.nn.devices.pick_device", lambda name=None: torch.device("cuda:0"))
    monkeypatch.setitem(sys.modules, missing, None)
    skyspot.load()
    assert f"needs {missing}" in caplog.text
    assert "on the CPU (OpenVINO" in caplog.text


def test_it_finds_the_aircraft_of_another_sensor(apron):
    found = skyspot.load(device="cpu").detect(apron, gsd_m=0.5)
    assert [found.classes[label] for label in found.labels] == ["airplane"] * AIRCRAFT


def test_its_card_gives_its_validation_score(sample_data):
    (stated,) = re.search(r"Validation mAP50 is \*\*([\d.]+)\*\*", text_of("docs/built-in.md")).groups()
    scores = skyspot.evaluate(sample_data / "nwpu-vhr10", built_in.NAME, device="cpu").scores
    assert 100 * scores.map50 == pytest.approx(float(stated), abs=0.3)


def test_its_recovered_weights_find_what_its_export_finds(apron):
    exported = open_model(built_in.NAME, "cpu")[0]
    recovered = TorchRuntime(load_weights(built_in.FILE)[0], torch.device("cpu"))
    levels = np.ascontiguousarray(apron[::2, ::2])
    (boxes, scores), (own_boxes, own_scores) = exported(levels), recovered(levels)
    confident = scores.max(axis=1) > 0.5
    assert confident.sum() >= AIRCRAFT
    assert box_iou(boxes[confident], own_boxes[confident]).min() > 0.9
    assert np.abs(scores - own_scores)[confident].mean() < 0.01


def test_once_its_norms_are_measured_it_trains_from_where_it_stands():
    network = load_weights(built_in.FILE)[0]
    levels = torch.rand(4, 3, 128, 128, generator=torch.Generator().manual_seed(0)) * 255
    with torch.no_grad():
        before = network(levels).boxes()
        assert not torch.allclose(load_weights(built_in.FILE)[0].train()(levels).boxes(), before, atol=0.5)
        measure_norms(network, levels)
        assert torch.allclose(network.eval()(levels).boxes(), before, atol=0.1)
        assert (network.train()(levels).boxes() - before).abs().mean() < 1


def test_norms_that_start_afresh_keep_their_first_gains():
    tensors, info = read_tensors(built_in.FILE)
    network = Network(info.architecture.changed({"neck_width": 32}), len(info.classes))
    transfer_weights(network, info.classes, tensors, info.classes, info.architecture)
    measure_norms(network, torch.rand(2, 3, 64, 64) * 255)
    gains = [layer.weight for layer in network.heads.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    assert (torch.cat(gains) == 1).all()


def test_training_starts_from_it_when_asked(tmp_path, caplog):
    caplog.set_level("INFO", "skyspot")
    labels = write_squares(tmp_path / "data", images=4, paints={"ship": (220, 40, 40)})
    settings = {"crop_px": 64, "batch": 4, "scale": 1, "quantize": False}
    trained = skyspot.train(labels, tmp_path / "run", weights=built_in.NAME, epochs=0.1, settings=settings)
    assert "100% of the backbone" in caplog.text
    assert "Classes kept: ship" in caplog.text
    assert built_in.TERMS in caplog.text
    assert trained.info.precision == "float32"


def test_it_can_be_explained(apron):
    (heat,) = skyspot.explain(apron, built_in.NAME, class_name="airplane", device="cpu").maps
    assert len(heat.targets) >= AIRCRAFT - 1
