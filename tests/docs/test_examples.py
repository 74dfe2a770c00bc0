"""Run the manual's Python examples and its guide, among small generated files with the names that they use."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from labelled import read, rows, write_files, write_layer
from manual import PAGES, ROOT, examples, skyspot_arguments
from rasters import north_up, write_raster
from toy_data import COLOURS, QUICK, write_squares
from typer.testing import CliRunner

import skyspot
from skyspot.api import train
from skyspot.cli.app import app
from skyspot.formats import layout, reading
from skyspot.nn.blocks import BLOCKS
from skyspot.nn.export import export_onnx
from skyspot.nn.weights import load_weights, save_weights
from skyspot.scoring.protocols import PROTOCOLS
from skyspot.spec import run_folder
from skyspot.spec.architecture import Architecture

PAINTS = {"buoy": COLOURS["blue"], "ship": COLOURS["red"]}
SHIPS = [(x, y, x + 20, y + 20) for x in range(20, 256, 64) for y in range(20, 256, 64)]
TRUTH = [skyspot.Detections(SHIPS, labels=[0, 1] * 8)] * 10
# What the examples take as given, and what they leave for the reader to fill in.
GIVEN = {
    "docs/models.md": {"nn": torch.nn, "Tensor": torch.Tensor, "Architecture": Architecture},
    "docs/scoring.md": {
        "truth": TRUTH,
        "found_a": TRUTH,
        "found_b": [objects[3:] for objects in TRUTH],
        "classes": tuple(PAINTS),
    },
}
BLANKS = {
    "boxes=..., scores=..., labels=...": "boxes=[[20, 20, 40, 40]], scores=[0.9], labels=[0]",
    "BLOCKS = {..., ": "BLOCKS = {",
}
PAGES_ON_EXTENDING = ("docs/architecture.md", "docs/models.md")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    for index, name in enumerate(["harbor.tif", "coast.tif", "flights/a.tif", "flights/b.tif"]):
        pixels = np.random.default_rng(index).integers(82, 98, (256, 256, 3), np.uint8)
        for x1, y1, x2, y2 in SHIPS:
            pixels[y1:y2, x1:x2] = PAINTS["ship"]
        write_raster(folder / name, pixels, transform=north_up(west=500_000 + 1000 * index))
    write_layer(folder / "ships.gpkg", SHIPS, **{"class": ["ship"] * len(SHIPS)})
    write_layer(folder / "area.gpkg", [(0, 0, 256, 192)])
    write_layer(folder / "berths.geojson", [(0, 0, 128, 256)], name=["west"])
    write_layer(folder / "ports.geojson", [(2000, 0, 2128, 256)], name=["east"])
    write_squares(folder / "labelled", images=4, paints=PAINTS, seed=1)

    # The stored model finds these squares already, and only needs the manual's class names.
    network, info = load_weights(ROOT / "tests/stored/format-1" / run_folder.WEIGHTS)
    info = info.model_copy(update={"classes": tuple(PAINTS)})
    save_weights(network, info, folder / "runs/ships" / run_folder.WEIGHTS)
    export_onnx(network, info, folder / "runs/ships" / run_folder.EXPORT)
    shutil.copytree(folder / "runs/ships", folder / "runs/new")
    return folder


@pytest.fixture
def folder(inputs, tmp_path, monkeypatch):
    """The current folder, with a copy of the inputs. Training is real, but of a tiny network for one epoch."""

    def make_short_job(*arguments, make_job=train.make_job, **options):
        job = make_job(*arguments, **options)
        return replace(job, minutes=None, epochs=1, settings=QUICK | dict(job.settings))

    monkeypatch.setattr(train, "make_job", make_short_job)
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    return tmp_path / "work"


def run_examples(page):
    """Run a page's examples in order, and return the names that they define."""
    names = {"skyspot": skyspot} | GIVEN.get(page, {})
    for code in examples(page, "python"):
        for blank, filled in BLANKS.items():
            code = code.replace(blank, filled)
        exec(compile(code, ROOT / page, "exec"), names)
    return names


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python") and page not in PAGES_ON_EXTENDING]
)
def test_the_python_examples_run(folder, page):
    if any("skyspot.train(" in code for code in examples(page, "python")):
        shutil.rmtree(folder / "runs")
    names = run_examples(page)
    if any("detect_to(" in code for code in examples(page, "python")):  # a scene that fails does not raise
        assert names["report"].counts["ship"] == 2 * len(SHIPS)


def test_the_guide_leads_from_labels_to_a_map(folder):
    shutil.rmtree(folder / "runs")
    for arguments in skyspot_arguments("docs/guide.md"):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert all((folder / name).exists() for name in ["data.html", "scores.html", "found.png", "counts.gpkg"])


@pytest.mark.parametrize(("typed", "offered"), [("skyspot det", "detect"), ("skyspot train --poi", "--point-size")])
def test_the_shell_completes(typed, offered):
    asking = {"_SKYSPOT_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    assert CliRunner().invoke(app, env=asking, prog_name="skyspot").output.split() == [offered]


def test_the_added_format_reads_labels(tmp_path, monkeypatch):
    monkeypatch.setitem(reading.READERS, "plain", run_examples("docs/architecture.md")["read"])
    monkeypatch.setattr(layout, "FORMATS", tuple(reading.READERS))
    write_files(tmp_path, {"images/a.png": None, "boxes/a.txt": "ship 10 20 30 5"})
    dataset = read(tmp_path / "images", labels=tmp_path / "boxes", format="plain")
    assert rows(dataset) == [("a.png", "ship", (10, 20, 40, 25), 0)]


def test_the_added_protocol_scores(folder, monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "dense", run_examples("docs/architecture.md")["_DENSE"])
    scores = skyspot.evaluate("labelled", "runs/ships", protocol="dense").scores
    assert scores.protocol.max_detections == 1500
    assert scores.map50 > 0.9


def test_the_added_block_keeps_its_shape():
    names = run_examples("docs/models.md")
    (added,) = names["BLOCKS"].keys() - BLOCKS.keys()
    assert names["BLOCKS"][added](8, Architecture())(torch.ones(1, 8, 4, 4)).shape == (1, 8, 4, 4)
