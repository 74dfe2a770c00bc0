import csv

import numpy as np
import pytest
from affine import Affine
from blobs import blob_detector, paint, scattered
from PIL import Image
from rasters import north_up, write_raster
from turned import best_ious, corners_of, paint_turned, turned_detector

import skyspot
from skyspot.formats import dota
from skyspot.geometry import box_iou
from skyspot.inference.finder import SCORING_FLOOR

# Packed so tightly that their upright boxes would suppress each other.
MOORED = corners_of([(50 + 16 * index, 100, 70, 8, 45) for index in range(14)])


def save(pixels, path):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize("options", [{}, {"tile_px": 128, "overlap_px": 64}, {"scales": (1, 1.5), "flips": True}])
def test_each_of_a_tight_row_is_found_once(tmp_path, options):
    found = turned_detector(tmp_path, any_way_up=True).detect(paint_turned(320, 200, MOORED), **options)
    assert len(found) == len(MOORED)
    assert best_ious(MOORED, found).min() > 0.8


@pytest.mark.parametrize(
    ("turn", "bearing"),
    [(Affine.identity(), 120), (Affine.rotation(20), 140), (Affine.scale(1, -1), 60), (Affine.rotation(180), 120)],
    ids=["north up", "rotated", "south up", "upside down"],
)
def test_a_layer_has_length_width_and_bearing(tmp_path, turn, bearing):
    import geopandas

    pixels = paint_turned(200, 200, corners_of([(100, 100, 120, 40, 30)]))
    write_raster(tmp_path / "port.tif", pixels, transform=north_up(0.5) @ turn)
    turned_detector(tmp_path).detect_to(tmp_path / "port.tif", tmp_path / "ships.gpkg")
    [ship] = geopandas.read_file(tmp_path / "ships.gpkg", layer="detections").itertuples()
    assert (ship.length_m, ship.width_m, ship.bearing) == pytest.approx((60, 20, bearing), abs=1.5)
    assert ship.geometry.area == pytest.approx(1200, rel=0.03)


def test_nothing_found_is_still_an_oriented_output(tmp_path):
    detector, empty = turned_detector(tmp_path), save(paint_turned(64, 64, []), tmp_path / "P1.png")
    assert detector.detect(empty).corners.shape == (0, 4, 2)
    detector.detect_to(empty, tmp_path / "task", to="dota")
    assert {dota.task_of(path) for path in (tmp_path / "task").iterdir()} == {1}


@pytest.mark.parametrize("tiling", [{}, {"tile_px": 128, "overlap_px": 96}], ids=["one tile", "seen in several tiles"])
def test_a_dota_submission_has_every_class_and_scores_full_marks(tmp_path, tiling):
    image = save(paint_turned(320, 200, MOORED), tmp_path / "images" / "P0001.png")
    (tmp_path / "labelTxt").mkdir()
    lines = [f"{' '.join(map(str, points.flat))} ship 0" for points in MOORED]
    (tmp_path / "labelTxt" / "P0001.txt").write_text("\n".join(lines))
    out = tmp_path.with_name(f"{tmp_path.name}-submission")
    assert turned_detector(tmp_path).detect_to(image, out, to="dota", **tiling).min_score == SCORING_FLOOR
    assert {path.name for path in out.iterdir()} == {f"Task1_{name}.txt" for name in dota.FIRST_VERSION_CLASSES}
    rows = [line.split(" ") for line in (out / "Task1_ship.txt").read_text().splitlines()]
    assert {(row[0], len(row)) for row in rows} == {("P0001", 10)}
    ships = skyspot.evaluate(tmp_path, detections=out, protocol="dota", oriented=True).scores.classes["ship"]
    assert (ships.ap50, ships.hits, ships.false_alarms) == (pytest.approx(1), len(MOORED), 0)


@pytest.mark.parametrize(("second", "scenes"), [("P2", {"P1", "P2"}), ("P1", {"part1/P1", "part2/P1"})])
def test_a_submission_names_folders_only_where_they_tell_images_apart(tmp_path, second, scenes):
    images = [
        save(paint(64, 64, [(9, 9, 30, 30)]), tmp_path / f"{name}.png") for name in ("part1/P1", f"part2/{second}")
    ]
    for to in ("dota", "visdrone"):
        blob_detector(tmp_path, classes=("car", "van")).detect_to(images, tmp_path / to, to=to)
    assert {line.split()[0] for line in (tmp_path / "dota" / "Task2_car.txt").read_text().splitlines()} == scenes
    assert set((tmp_path / "visdrone").rglob("*.txt")) == {tmp_path / "visdrone" / f"{name}.txt" for name in scenes}


def test_a_visdrone_submission_has_a_sorted_file_for_every_image(tmp_path):
    save(paint(100, 100, [(10, 20, 30, 50), (60, 60, 70, 75)], [204, 255]), tmp_path / "images" / "a.png")
    save(paint(100, 100, []), tmp_path / "images" / "b.png")
    blob_detector(tmp_path, classes=("car", "van")).detect_to(tmp_path / "images", tmp_path / "out", to="visdrone")
    rows = [list(map(float, row)) for row in csv.reader((tmp_path / "out" / "a.txt").read_text().splitlines())]
    assert rows == [[60, 60, 10, 15, 1, 4, -1, -1], [10, 20, 20, 30, 0.8, 4, -1, -1]]
    assert (tmp_path / "out" / "b.txt").read_text() == ""


@pytest.mark.parametrize(("any_way_up", "flips", "looks"), [(False, False, 1), (False, True, 2), (True, True, 4)])
def test_every_scale_and_flip_is_looked_at_and_each_object_reported_once(tmp_path, any_way_up, flips, looks):
    boxes = 2 * scattered(160, 128)
    detector = blob_detector(tmp_path, any_way_up=any_way_up)
    found = detector.detect(paint(320, 256, boxes), scales=(0.5, 1, 2), flips=flips)
    assert sorted(detector.finder.runtime.shapes) == sorted([(128, 160), (256, 320), (512, 640)] * looks)
    assert len(found) == len(boxes) and found.corners is None
    assert box_iou(boxes[:, None], found.boxes).max(axis=1) == pytest.approx(1)


def test_an_object_that_only_a_flip_shows_is_put_back_in_its_place(tmp_path):
    detector = blob_detector(tmp_path)
    whole = detector.finder.runtime

    def left_half(levels):
        return whole(np.ascontiguousarray(levels[:, :50]))

    detector.finder.runtime = left_half
    pixels = paint(100, 70, [(70, 10, 90, 25)])
    assert not len(detector.detect(pixels))
    assert detector.detect(pixels, flips=True).boxes.tolist() == [[70, 10, 90, 25]]


@pytest.mark.parametrize("scales", [(), (0,), (1, 50), (float("nan"),)])
def test_impossible_scales_are_refused(tmp_path, scales):
    with pytest.raises(skyspot.SkyspotError, match="Give factors from"):
        blob_detector(tmp_path).detect(paint(64, 64, []), scales=scales)


def test_a_scan_is_not_resumed_with_other_passes(tmp_path):
    detector, image = blob_detector(tmp_path), save(paint(64, 64, []), tmp_path / "a.png")
    detector.detect_to(image, tmp_path / "out.csv", scales=(1, 2))
    with pytest.raises(skyspot.SkyspotError, match="--scales was 1,2; --flips was not given"):
        detector.detect_to(image, tmp_path / "out.csv", flips=True, resume=True)
