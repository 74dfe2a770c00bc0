import json
import subprocess
import sys
from pathlib import Path

import pytest
from blobs import BlobRuntime, blob_info, paint
from PIL import Image
from rasters import texture, write_raster

from skyspot.api import models
from skyspot.cli.app import main

SHIP = [[100, 60, 140, 100]]


@pytest.fixture
def runtime():
    return BlobRuntime()


@pytest.fixture
def detect(tmp_path, monkeypatch, capsys, runtime):
    """Runs the command in a folder of inputs, and gives its exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def open_model(model, device):
        models.log.info("Running the model.")
        return runtime, blob_info()

    monkeypatch.setattr("skyspot.api.detect.open_model", open_model)
    Path("model.onnx").write_bytes(b"weights")
    write_raster(Path("a.tif"), paint(300, 200, SHIP))
    write_raster(Path("two_bands.tif"), texture(64, 64, bands=2))
    Image.fromarray(paint(300, 200, SHIP)).save("photo.png")
    Path("empty.tif").touch()
    Path("corrupt.tif").write_text("not an image")
    Path("cut.tif").write_bytes(Path("a.tif").read_bytes()[:150_000])

    def run(line):
        monkeypatch.setattr(sys, "argv", ["skyspot", "detect", "-m", "model.onnx", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_it_writes_the_layer_and_touches_nothing_else(detect):
    before = files()
    status, out, errors = detect("a.tif -o found.gpkg")
    assert (status, errors) == (0, "Running the model.\n")
    assert "ship" in out and "found.gpkg" in out
    after = files()
    del after[Path("found.gpkg")]
    assert after == before


def test_json_is_all_that_is_on_standard_output_even_when_some_sources_fail(detect):
    status, out, errors = detect("a.tif corrupt.tif missing.tif -o found.csv --json")
    assert status == 1
    report = json.loads(out)
    assert (report["objects"], report["classes"]) == (1, {"ship": 1, "plane": 0})
    assert [(scene["status"], scene["count"]) for scene in report["scenes"]] == [("scanned", 1)] + [
        ("failed", None)
    ] * 2
    assert "corrupt.tif" in errors and "missing.tif" in errors
    assert detect("a.tif corrupt.tif missing.tif -o found.csv --resume")[0] == 1
    assert Path("found.csv").read_text().count("a.tif") == 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("missing.tif -o f.csv", "missing.tif does not exist"),
        ("empty.tif -o f.csv", "empty.tif is empty"),
        ("corrupt.tif -o f.csv", "corrupt.tif"),
        ("cut.tif -o f.csv", "cut.tif"),
        ("a.tif -o photo.png --to csv", "already exists"),
        ("corrupt.tif empty.tif -o f.csv", "None of the 2 scenes"),
        ("two_bands.tif -o f.csv", "the model needs 3 bands"),
        ("a.tif photo.png -o f.gpkg", "photo.png has no georeferencing"),
        ("a.tif -o f.xlsx", "does not tell the format"),
        ("a.tif -o a.tif/f.csv", "f.csv"),
        ("a.tif -o f.csv -m missing.onnx", "no such model"),
        ("a.tif -o f.csv --min-score 30", "--min-score"),
        ("a.tif -o f.csv --min-score nan", "--min-score"),
        ("a.tif -o f.csv --tile 0", "tile size"),
        ("a.tif -o f.csv --tile 128 --overlap 128", "overlap"),
        ("a.tif -o f.csv --bands rgb", "--bands"),
        ("a.tif -o f.csv --bands 1,2,9", "9"),
        ("a.tif -o f.csv --gsd -1", "--gsd"),
        ("a.tif -o f.csv --aoi missing.gpkg", "missing.gpkg"),
        ("a.tif -o f.csv --preview view.doc", "view.doc"),
        ("a.tif -o f.csv --preview a.tif/view.png", "a.tif is no folder"),
        ("a.tif -o f.csv --preview photo.png", "already exists"),
        ("photo.png -o f.csv --preview photo.png --overwrite", "would replace the input"),
    ],
)
def test_bad_input_is_one_message_and_no_output(detect, line, words):
    before = files()
    status, out, errors = detect(line)
    assert (status, out) == (2, "")
    assert errors.startswith("Error: ") and errors.count("Error: ") == 1
    assert words in errors
    assert files() == before


def test_a_preview_that_fails_late_leaves_the_layer_and_exits_1(detect, monkeypatch):
    def fill_the_disk(*arguments, **options):
        raise OSError("the disk is full")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fill_the_disk)
    before = files()
    status, out, errors = detect("a.tif -o f.gpkg --preview view.png --json")
    assert (status, json.loads(out)["objects"]) == (1, 1)
    assert "the disk is full" in errors and "--resume" not in errors
    assert files().keys() - before.keys() == {Path("f.gpkg")}


def test_a_scene_that_fails_midway_leaves_nothing(detect):
    before = files()
    assert detect("cut.tif -o f.csv --tile 64")[0] == 2
    assert files() == before


@pytest.mark.parametrize(("out", "can_resume"), [("f.gpkg", True), ("f.parquet", False)])
def test_resuming_is_suggested_only_where_it_works(detect, out, can_resume):
    status, _, errors = detect(f"a.tif corrupt.tif -o {out}")
    assert (status, "--resume" in errors) == (1, can_resume)
    assert detect(f"a.tif corrupt.tif -o {out} --resume")[0] == (1 if can_resume else 2)


def test_a_corrected_layer_is_refused_before_any_work(detect, runtime):
    Path("found.csv").write_text("corrected by hand")
    status, _, errors = detect("a.tif -o found.csv")
    assert status == 2
    assert "--overwrite" in errors
    assert runtime.shapes == []
    assert Path("found.csv").read_text() == "corrected by hand"
    assert detect("a.tif -o found.csv --overwrite")[0] == 0


def test_ctrl_c_says_how_to_go_on(detect, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("skyspot.api.batch._write", interrupt)
        status, _, errors = detect("a.tif -o found.csv")
    assert status == 130
    assert "--resume" in errors
    assert not Path("found.csv").exists()
    assert detect("a.tif -o found.csv --resume")[0] == 0


def test_a_real_model_runs_on_a_photo_without_the_heavy_libraries(tmp_path):
    pytest.importorskip("torch")
    from models import tiny_run

    Image.fromarray(texture(100, 80)).save(tmp_path / "a.png")
    arguments = ["detect", "a.png", "-m", tiny_run(tmp_path / "run"), "-o", "a.csv", "--min-score=0", "--device=cpu"]
    program = [sys.executable, "-X", "importtime", "-c", "from skyspot.cli.app import main; main()"]
    done = subprocess.run([*program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "skyspot.api.batch" in imported
    assert not imported & {"torch", "geopandas", "pandas", "scipy", "matplotlib", "rasterio"}
    assert (tmp_path / "a.csv").read_text().count("a.png") > 1
