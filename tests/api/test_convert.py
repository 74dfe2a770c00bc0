import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import shapely
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from labelled import read, rows, write_files, write_layer, write_scene
from rasters import texture, write_raster
from typer.testing import CliRunner

from skyspot.api.convert import convert
from skyspot.cli.app import app
from skyspot.errors import SkyspotError
from skyspot.formats.options import CONVERT_FORMATS
from skyspot.geometry import Flag
from skyspot.geometry.polygons import polygon_iou, rectangle_corners
from skyspot.imagery import open_scene

SCENES = ("train/a.tif", "val/a.tif", "val/é b.tif")
DOTA = {"images/P1.png": None, "labelTxt/P1.txt": "gsd:0.25\n33 21 73 51 67 59 27 29 ship 1\n"}
position, side = st.floats(30, 70), st.floats(3, 30)
label = st.tuples(
    st.sampled_from(SCENES),
    st.sampled_from(["ship", "=1+1", "no", '<船>&,"x"', "007"]),
    st.tuples(position, position, side, side, st.floats(0, 3.14)),
    st.booleans(),
)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for name in SCENES:
        write_scene(folder / name, 100)
    return folder


@pytest.mark.parametrize("to", CONVERT_FORMATS)
@settings(max_examples=12, phases=[Phase.generate])
@given(labels=st.lists(label, min_size=1, max_size=6), oriented=st.booleans())
def test_every_format_round_trips(scenes, to, labels, oriented):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "labels.csv"
        with source.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["image", "class", "difficult", *(f"{axis}{n}" for n in "1234" for axis in "xy")])
            for image, name, rectangle, difficult in labels:
                writer.writerow([image, name, int(difficult), *rectangle_corners(np.array(rectangle)).flat])
        options = {"aoi": "all", "oriented": oriented}
        before = read(scenes, labels=source, **options)
        convert(scenes, Path(folder) / "out", to, labels=source, **options)
        after = read(Path(folder) / "out", **options)
        assert sorted(after.classes) == sorted(before.classes)
        for old, new in zip(before.images, after.images, strict=True):
            assert (new.split, new.path.read_bytes()) == (old.split, old.path.read_bytes())
            assert (
                np.take(after.classes, new.objects.labels).tolist()
                == np.take(before.classes, old.objects.labels).tolist()
            )
            assert new.objects.flags.tolist() == (old.objects.flags * (to != "yolo")).tolist()
            assert new.objects.boxes == pytest.approx(old.objects.boxes, abs=0.002)
            assert (polygon_iou(new.objects.outlines, old.objects.outlines) > 0.998).all()


@pytest.mark.parametrize("to", CONVERT_FORMATS)
def test_ignore_regions_survive_or_their_loss_is_counted(tmp_path, caplog, to):
    write_scene(tmp_path / "in" / "a.tif")
    write_layer(tmp_path / "in" / "l.gpkg", [(1, 1, 9, 9), (50, 50, 190, 190)], label=["car", "DontCare"])
    convert(tmp_path / "in", tmp_path / "out", to)
    back = [row[1] for row in rows(read(tmp_path / "out"))]
    assert back == (["car"] if to == "yolo" else ["", "car"])
    assert ("1 ignore regions are left out" in caplog.text) == (to == "yolo")


def test_dota_keeps_its_corners_and_header_unasked(tmp_path):
    convert(write_files(tmp_path / "in", DOTA), tmp_path / "out", "dota")
    assert (tmp_path / "out/labelTxt/P1.txt").read_text().endswith(DOTA["labelTxt/P1.txt"])


def test_pycocotools_reads_the_coco_file(tmp_path):
    from pycocotools.coco import COCO

    convert(write_files(tmp_path / "in", DOTA), tmp_path / "out.json")
    assert COCO(tmp_path / "out.json").anns[1]["bbox"] == [27, 21, 46, 38]


def test_tiles_follow_dotas_rules(tmp_path):
    lines = ["56 5 66 5 66 9 56 9 ship 0", "57 15 67 15 67 19 57 19 ship 0", "61 20 71 30 61 40 51 30 ship 1"]
    source = write_files(tmp_path / "in", DOTA | {"labelTxt/P1.txt": "\n".join(lines)})
    convert(source, tmp_path / "out", "dota", tile_px=64, overlap_px=10)
    tiles = {image.name: image for image in read(tmp_path / "out").images}
    assert set(tiles) == {f"P1__1__{left}___{top}.png" for left in (0, 36) for top in (0, 16)}
    first, second = tiles["P1__1__0___0.png"], tiles["P1__1__36___0.png"]
    # 80% and 70% of the first two show; so does 75% of the diamond, though only 65% of its upright box.
    assert first.objects.flags.tolist() == [0, Flag.CUT, Flag.DIFFICULT]
    assert first.objects.boxes[:2].tolist() == [[56, 5, 64, 9], [57, 15, 64, 19]]
    assert second.objects.boxes[0].tolist() == [20, 5, 30, 9]
    with open_scene(second.path) as tile, open_scene(source / "images/P1.png") as scene:
        assert np.array_equal(tile.read().pixels, scene.read().pixels[:64, 36:])


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_tiles_keep_their_bands_and_place_and_hide_unlabelled_ground(tmp_path, dtype):
    pixels = texture(200, 50, 4, dtype)
    source = write_raster(tmp_path / "a.tif", pixels, photometric="MINISBLACK")
    labels, aoi = (
        write_layer(tmp_path / "l.gpkg", [(70, 5, 80, 15)]),
        write_layer(tmp_path / "aoi.gpkg", [(0, 0, 100, 50)]),
    )
    written = convert(source, tmp_path / "out", "voc", labels=labels, aoi=aoi, tile_px=64, overlap_px=0)
    assert len(written.images) == 2
    with open_scene(written.images[1].path) as scene, open_scene(source) as whole:
        tile = scene.read()
        assert scene.band_names == whole.band_names
        assert scene.header.georeference.to_map(np.zeros(2)).tolist() == [500_032, 5_000_000]
    assert np.array_equal(tile.pixels[:50, :36], pixels[:, 64:100])
    assert (tile.valid.shape, tile.valid.sum()) == ((64, 64), 50 * 36)


def test_points_stay_points_in_a_layer(tmp_path):
    scene, labels = write_scene(tmp_path / "a.tif"), write_layer(tmp_path / "l.gpkg", [shapely.Point(50, 70)])
    convert(scene, tmp_path / "out.gpkg", labels=labels, point_size="8px")
    assert read(scene, labels=tmp_path / "out.gpkg", point_size="8px").points


def test_nothing_is_replaced_unasked_and_inputs_never(tmp_path):
    source, out = write_files(tmp_path / "in", DOTA), tmp_path / "out"
    convert(source, out, "voc")
    with pytest.raises(SkyspotError, match="already exists"):
        convert(source, out, "yolo")
    convert(source, out, "yolo", overwrite=True)
    assert read(out).format == "yolo"
    with pytest.raises(SkyspotError, match="would replace the input"):
        convert(source, source, "yolo", overwrite=True)
    with pytest.raises(SkyspotError, match=r"notes.txt"):
        convert(source, write_files(out, {"notes.txt": "mine"}), "voc", overwrite=True)
    with pytest.raises(SkyspotError, match="no georeferencing"):
        convert(source, tmp_path / "layer", "gpkg")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}


def test_the_commands(tmp_path):
    source, out = write_files(tmp_path / "in", DOTA | {"images/P2.png": None}), str(tmp_path / "out")
    runner = CliRunner()
    counts = json.loads(runner.invoke(app, ["inspect", str(source), "--json"]).stdout)
    assert (counts["images"], counts["objects"], counts["classes"]) == (2, 1, {"ship": 1})
    assert (counts["targets"], counts["unlabelled_images"]) == ({"ship": 0}, ["P2.png"])
    assert (
        runner.invoke(app, ["convert", str(source), "-o", out, "--to", "yolo", "--rename", "ship=[b]oat"]).exit_code
        == 0
    )
    text = runner.invoke(app, ["inspect", out]).stdout
    assert "[b]oat" in text
    assert "No faults" in text
