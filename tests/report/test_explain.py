import json

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasters import north_up, write_raster
from toy_data import COLOURS
from typer.testing import CliRunner

import skyspot
from skyspot.cli.app import app
from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.spec.architecture import ARCHITECTURES

torch = pytest.importorskip("torch")

SIDE, REACH = 20, 12


def scene(*squares, size=(150, 210)):
    pixels = np.full((*size, 3), 90, np.uint8)
    for name, x, y in squares:
        pixels[y : y + SIDE, x : x + SIDE] = COLOURS[name]
    return pixels


def share_on(heat, x, y):
    """Of all the heat, the share on a square and its rim: 6% of the usual scene."""
    return heat[y - REACH : y + SIDE + REACH, x - REACH : x + SIDE + REACH].sum() / heat.sum()


@pytest.mark.parametrize("layer", ["neck", "head", "backbone.8"])
def test_the_heat_lies_on_the_objects_of_a_class_and_moves_with_them(run, layer):
    for red, blue in [((20, 30), (150, 100)), ((150, 100), (20, 30)), ((90, 110), (170, 20))]:
        (found,) = skyspot.explain(scene(("red", *red), ("blue", *blue)), run, class_name="Red", layer=layer).maps
        assert found.heat.shape == (150, 210) and found.heat.max() == 1
        assert share_on(found.heat, *red) > 0.8
        assert share_on(found.heat, *blue) < 0.01


def test_one_detection_is_told_from_its_twin_unless_gradients_are_pooled(run):
    pixels = scene(("red", 20, 30), ("red", 150, 100))
    (own,) = skyspot.explain(pixels, run, at=(160, 110)).maps
    assert len(own.targets) == 1 and share_on(own.heat, 150, 100) > 0.8 and share_on(own.heat, 20, 30) < 0.01
    (pooled,) = skyspot.explain(pixels, run, at=(160, 110), layer="head", pooled=True).maps
    assert share_on(pooled.heat, 20, 30) == pytest.approx(share_on(pooled.heat, 150, 100), rel=0.5)


@pytest.mark.parametrize(
    ("flags", "used", "other"), [([], "LayerCAM", "Grad-CAM"), (["--pooled"], "Grad-CAM", "LayerCAM")]
)
def test_the_picture_and_the_json_name_the_method_that_was_used(run, tmp_path, flags, used, other):
    Image.fromarray(scene(("red", 20, 30))).save(tmp_path / "scene.png")
    arguments = ["explain", tmp_path / "scene.png", "-m", run, "-o", tmp_path / "heat.svg", "--json", *flags]
    assert json.loads(CliRunner().invoke(app, list(map(str, arguments))).stdout)["method"] == used
    text = (tmp_path / "heat.svg").read_text(encoding="utf-8")
    assert f"{used} at layer neck" in text and other not in text


def test_a_geotiff_of_two_models_lies_on_the_ground_of_a_scene_of_several_tiles(run, tmp_path, monkeypatch):
    monkeypatch.setattr("skyspot.api.explain.LARGEST_HEAT_PX", 450)
    pixels = scene(("red", 40, 40), ("blue", 800, 60), size=(128, 900))
    write_raster(tmp_path / "scene.tif", pixels, transform=north_up(0.5))
    arguments = [
        "explain",
        tmp_path / "scene.tif",
        "-m",
        run,
        "-m",
        run / "model.safetensors",
        "-o",
        tmp_path / "h.tif",
    ]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    with rasterio.open(tmp_path / "scene.tif") as source, rasterio.open(tmp_path / "h.tif") as written:
        assert (written.crs, written.bounds, written.count) == (source.crs, source.bounds, 2)
        assert all("LayerCAM at layer neck" in text for text in written.descriptions)
        heat = written.read(2).repeat(2, 0).repeat(2, 1)
    shares = share_on(heat, 40, 40), share_on(heat, 800, 60)
    assert min(shares) > 0.1 and sum(shares) > 0.8


def test_a_scene_with_nothing_found_gives_a_picture_and_a_warning(run, tmp_path, caplog):
    explanation = skyspot.explain(scene(), run, out=tmp_path / "heat.png")
    assert not explanation.maps[0].heat.any() and "no heat" in caplog.text
    assert Image.open(tmp_path / "heat.png").width > 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "there.png"}, "already exists"),
        ({"out": "heat.tif"}, "not georeferenced"),
        ({"out": "heat.html"}, "must end with"),
        ({"class_name": "green"}, "Choose from: .*red"),
        ({"layer": "neck.16"}, r"Choose from: .*neck\.8"),
        ({"at": (500, 5)}, "outside"),
    ],
)
def test_refusals(run, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "there.png").write_text("mine")
    with pytest.raises(SkyspotError, match=message):
        skyspot.explain(scene(), run, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["there.png"]


def test_saving_the_heat_never_replaces_its_scene(run, tmp_path):
    path = write_raster(tmp_path / "scene.tif", scene())
    with pytest.raises(SkyspotError, match="would replace the input"):
        skyspot.explain(path, run).save(path, overwrite=True)


def test_an_export_is_refused(run):
    with pytest.raises(SkyspotError, match="a heat map needs its weights"):
        skyspot.explain(scene(), run / "model.onnx")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture_gives_heat_at_every_part(name):
    from skyspot.nn.gradcam import GradCam
    from skyspot.nn.network import Network

    torch.manual_seed(0)
    network = Network(ARCHITECTURES[name], classes=2)
    levels = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)
    for layer in ("backbone", "neck", "head"):
        heat = GradCam(network, layer, torch.device("cpu"), pooled=False)(levels, Detections([[8, 8, 24, 24]]))
        assert heat.shape == (32, 64) and np.isfinite(heat).all() and heat.min() >= 0
        assert heat.any() or layer == "head"  # an untrained predictor may draw on nothing positive
