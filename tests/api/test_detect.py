import csv
import json

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from blobs import blob_detector, in_order, paint, scattered
from PIL import Image
from pyproj import Transformer
from rasters import UTM, north_up, write_raster

from skyspot import SkyspotError, convert, count, evaluate

SHIP = [[100, 60, 140, 100]]


@pytest.fixture
def detector(tmp_path):
    return blob_detector(tmp_path)


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_aoi(path, box_px, crs="EPSG:4326"):
    area = shapely.transform(shapely.box(*box_px), lambda points: np.column_stack(north_up() @ points.T))
    geopandas.GeoSeries([area], crs=UTM).to_crs(crs).to_file(path)
    return path


def test_a_path_an_array_and_a_pil_image_give_equal_boxes(detector, tmp_path):
    pixels = paint(300, 200, SHIP)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    for source in (tmp_path / "a.png", str(tmp_path / "a.png"), pixels, Image.fromarray(pixels)):
        assert detector.detect(source).boxes.tolist() == SHIP


def test_the_threshold_is_the_models_unless_given_and_the_floor_for_a_submission(detector, tmp_path):
    pixels = paint(300, 200, [*SHIP, [10, 10, 30, 30]], [250, 160])
    assert [len(detector.detect(pixels, min_score=score)) for score in (None, 0.1, 1)] == [1, 2, 0]
    assert detector.detect_to(pixels, tmp_path / "a.csv").counts == {"ship": 1, "plane": 0}
    assert detector.detect_to(pixels, tmp_path / "dota", to="dota").counts == {"ship": 2, "plane": 0}


def test_the_file_holds_what_detect_finds(detector, tmp_path):
    boxes = scattered(700, 500)
    scene = write_raster(tmp_path / "a.tif", paint(700, 500, boxes))
    detector.detect_to(scene, tmp_path / "a.csv", tile_px=160)
    written = [[row[name] for name in ("xmin", "ymin", "xmax", "ymax")] for row in rows_of(tmp_path / "a.csv")]
    assert in_order(written) == in_order(detector.detect(scene, tile_px=160).boxes) == in_order(boxes)


def test_a_result_gives_its_objects_one_by_one(detector):
    found = detector.detect(paint(300, 200, [*SHIP, [10, 10, 30, 30]], [250, 200]))
    assert found[found.scores.argmax()].boxes.tolist() == SHIP
    assert [one.counts["ship"] for one in found] == [1, 1]


def test_a_tilde_is_the_home_folder(detector, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    write_raster(tmp_path / "home/a.tif", paint(300, 200, SHIP))
    write_aoi(tmp_path / "home/area.gpkg", (0, 0, 300, 200))
    detector.detect("~/a.tif", aoi="~/area.gpkg").save("~/saved.gpkg")
    detector.detect_to("~/a.tif", "~/found.gpkg", preview="~/view.png")
    count("~/found.gpkg", out="~/counts.csv", aoi="~/area.gpkg")
    convert("~/a.tif", "~/set", "yolo", labels="~/saved.gpkg", aoi="~/area.gpkg")
    assert evaluate("~/a.tif", detections="~/found.gpkg", labels="~/saved.gpkg", aoi="all").scores.map50 == 1
    written = {path.stem for path in (tmp_path / "home").glob("[!.]*")}  # matplotlib may add hidden folders
    assert written == {"a", "area", "saved", "found", "view", "counts", "set"}
    with pytest.raises(SkyspotError, match="would replace the input"):
        detector.detect("~/view.png").plot(tmp_path / "home/view.png", overwrite=True)


def test_two_photos_of_one_name_stay_two(detector, tmp_path):
    for folder in "ab":
        (tmp_path / "in" / folder).mkdir(parents=True)
        Image.fromarray(paint(300, 200, SHIP)).save(tmp_path / "in" / folder / "DJI_0001.JPG")
    detector.detect_to(tmp_path / "in", tmp_path / "found.csv")
    assert [row["image"] for row in rows_of(tmp_path / "found.csv")] == ["a/DJI_0001.JPG", "b/DJI_0001.JPG"]


@pytest.mark.parametrize(("crs", "lon", "lat"), [("EPSG:2363", 117.2, 36.6), ("EPSG:32653", 134.75, 36.07)])
def test_layers_lie_on_the_object(detector, tmp_path, crs, lon, lat):
    x, y = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(lon, lat)
    scene = write_raster(tmp_path / "a.tif", paint(300, 200, SHIP), crs=crs, transform=north_up(0.5, x - 60, y + 40))
    detector.detect_to(scene, tmp_path / "a.gpkg")
    detector.detect_to(scene, tmp_path / "a.geojson")
    layer = pyogrio.read_dataframe(tmp_path / "a.gpkg", layer=0)
    assert layer.crs == crs
    assert layer.total_bounds == pytest.approx([x - 10, y - 10, x + 10, y + 10], abs=0.01, rel=0)
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).centroid.coords[0] == pytest.approx((lon, lat), abs=1e-6)


@pytest.mark.parametrize(
    ("crs", "transform", "working_px"),
    [
        (UTM, north_up(0.025), (96, 96)),
        (UTM, north_up(0.3), (1152, 1152)),
        ("EPSG:2263", north_up(0.984, 1_000_000, 200_000), (1152, 1152)),  # in feet
        ("EPSG:3857", north_up(0.599, 0, 8_399_738), (1152, 1152)),  # at 60 N, where it doubles lengths
        ("EPSG:4326", Affine(2.69e-6, 0, 10, 0, -2.69e-6, 60), (1152, 576)),
    ],
)
def test_a_scene_is_brought_to_the_models_resolution(tmp_path, caplog, crs, transform, working_px):
    caplog.set_level("INFO", "skyspot")
    detector = blob_detector(tmp_path, gsd_m=0.1)
    found = detector.detect(write_raster(tmp_path / "a.tif", paint(380, 380, SHIP), crs=crs, transform=transform))
    assert detector.finder.runtime.shapes == [working_px]
    np.testing.assert_allclose(found.boxes, SHIP, atol=2)
    assert "resampled" in caplog.text


def test_far_coarser_imagery_needs_leave(tmp_path):
    detector, pixels = blob_detector(tmp_path, gsd_m=0.1), paint(200, 120, SHIP)
    with pytest.raises(SkyspotError, match="--allow-enlarging"):
        detector.detect(pixels, gsd_m=0.5)
    assert len(detector.detect(pixels, gsd_m=0.5, allow_enlarging=True)) == 1


def test_an_aoi_limits_the_tiles_the_objects_and_the_scanned_ground(detector, tmp_path):
    scene = write_raster(tmp_path / "a.tif", paint(1000, 1000, [*SHIP, [135, 110, 175, 130], [800, 800, 820, 820]]))
    elsewhere = write_raster(tmp_path / "b.tif", paint(200, 200, SHIP), transform=north_up(west=510_000))
    aoi = write_aoi(tmp_path / "aoi.geojson", (0, 0, 150, 150))
    detector.detect_to([scene, elsewhere], tmp_path / "a.gpkg", aoi=aoi, tile_px=256)
    assert len(detector.finder.runtime.shapes) == 1
    table = pyogrio.read_dataframe(tmp_path / "a.gpkg", layer="scenes")
    assert table["count"].tolist() == [1, 0]
    assert table["scanned_km2"].tolist() == pytest.approx([0.075**2, 0], rel=0.01)
    assert detector.detect(scene, aoi=aoi).boxes.tolist() == SHIP
    assert len(detector.detect(scene, aoi="all")) == 3


def test_an_aoi_that_misses_the_imagery_is_refused(detector, tmp_path):
    scene = write_raster(tmp_path / "a.tif", paint(200, 200, SHIP))
    with pytest.raises(SkyspotError, match="outside the imagery"):
        detector.detect_to(scene, tmp_path / "a.gpkg", aoi=write_aoi(tmp_path / "aoi.gpkg", (9000, 0, 9100, 100)))


def test_the_table_of_scenes_tells_nothing_found_from_not_read(detector, tmp_path):
    half = paint(300, 200, [])
    half[:, 152:] = 0
    write_raster(tmp_path / "in/a.tif", paint(300, 200, SHIP))
    write_raster(tmp_path / "in/b.tif", half, nodata=0)
    cut = write_raster(tmp_path / "in/c.tif", paint(300, 900, SHIP))
    cut.write_bytes(cut.read_bytes()[:500_000])
    (tmp_path / "in/d.tif").write_text("not an image")

    report = detector.detect_to(tmp_path / "in", tmp_path / "found.gpkg", tile_px=200)

    assert [scene.header.name for scene in report.failed] == ["c.tif", "d.tif"]
    assert pyogrio.read_dataframe(tmp_path / "found.gpkg", layer=0)["image"].tolist() == ["a.tif"]
    table = pyogrio.read_dataframe(tmp_path / "found.gpkg", layer="scenes")
    assert table["status"].tolist() == ["scanned", "scanned", "failed", "failed"]
    np.testing.assert_array_equal(table["count"], [1, 0, np.nan, np.nan])
    assert table.area[:2].tolist() == pytest.approx([150 * 100, 76 * 100])


@pytest.mark.parametrize(("apart_m", "warned"), [(100, True), (150, False)])
def test_scenes_that_overlap_on_the_ground_bring_a_warning(detector, tmp_path, caplog, apart_m, warned):
    for name, west in (("a", 500_000), ("b", 500_000 + apart_m)):
        write_raster(tmp_path / f"in/{name}.tif", paint(300, 200, SHIP), transform=north_up(west=west))
    detector.detect_to(tmp_path / "in", tmp_path / "found.csv")
    assert ("may count it twice" in caplog.text) == warned


def test_a_model_that_learnt_from_points_writes_points(tmp_path):
    scene = write_raster(tmp_path / "a.tif", paint(300, 200, SHIP))
    blob_detector(tmp_path, points=True).detect_to(scene, tmp_path / "a.gpkg")
    (point,) = pyogrio.read_dataframe(tmp_path / "a.gpkg", layer=0).geometry
    assert point == shapely.Point(north_up() @ (120, 80))


def test_the_preview_shows_the_scene_with_the_most_objects(detector, tmp_path, caplog):
    caplog.set_level("INFO", "skyspot")
    detector.detect_to([paint(300, 200, []), paint(300, 200, SHIP)], tmp_path / "a.csv", preview=tmp_path / "a.png")
    assert "shows image-2" in caplog.text
    with Image.open(tmp_path / "a.png") as picture:
        assert picture.width > 300
