import json

import geopandas
import numpy as np
import pytest
import shapely
from labelled import faults, grid_of_boxes, read, rows, write_files, write_layer, write_scene
from rasters import north_up, write_raster

from skyspot.errors import SkyspotError
from skyspot.formats.results import read_detections
from skyspot.formats.splits import split_dataset
from skyspot.formats.vector import read_layer
from skyspot.formats.writing import SceneReport, check_output, open_writer
from skyspot.geometry import Detections, Flag
from skyspot.imagery import open_scene
from skyspot.scoring.scenes import score_dataset

BOXES = [(10, 20, 30, 60), (150, 160, 190, 180)]
TWO_WAY = (0.8, 0.2, 0.0)


@pytest.fixture
def scene(tmp_path):
    return write_scene(tmp_path / "images" / "a.tif")


@pytest.mark.parametrize(("name", "crs"), [("l.gpkg", 32633), ("l.geojson", 4326), ("l.shp", 3857), ("l.json", 3035)])
def test_layers_in_any_format_and_crs_land_on_their_pixels(scene, tmp_path, name, crs):
    labels = write_layer(tmp_path / name, BOXES, crs, CLASS=[1, 2], name=["x", None])
    assert rows(read(scene, labels=labels)) == [("a.tif", "1", BOXES[0], 0), ("a.tif", "2", BOXES[1], 0)]
    assert rows(read(tmp_path)) == rows(read(scene, labels=labels))


def test_geojson_with_no_crs_may_be_in_the_rasters(scene, tmp_path, caplog):
    labels = write_layer(tmp_path / "l.geojson", BOXES)
    labels.write_text(json.dumps({key: value for key, value in json.loads(labels.read_text()).items() if key != "crs"}))
    assert [row[2] for row in rows(read(scene, labels=labels))] == BOXES
    assert "does not state its CRS" in caplog.text


def test_a_layer_drawn_on_a_plain_image_is_in_pixels_but_a_map_layer_is_refused(tmp_path):
    image = write_files(tmp_path, {"a.png": None}) / "a.png"
    geopandas.GeoSeries([shapely.box(10, -60, 30, -20)], crs=4326).to_file(tmp_path / "drawn.geojson")
    assert rows(read(image, labels=tmp_path / "drawn.geojson")) == [("a.png", "object", BOXES[0], 0)]
    with pytest.raises(SkyspotError, match=r"a.png has no georeferencing"):
        read(image, labels=write_layer(tmp_path / "map.geojson", BOXES, 4326))


def test_labels_100_km_away_are_refused_with_both_extents(scene, tmp_path):
    labels = write_layer(tmp_path / "l.gpkg", [(200_000, 0, 200_020, 20)])
    with pytest.raises(SkyspotError, match=r"EPSG:32633.*x 600000 to 600010.*a.tif is x 500000 to 500100"):
        read(scene, labels=labels)


@pytest.mark.parametrize("content", ["", "not a layer"])
def test_a_damaged_layer_is_refused(scene, tmp_path, content):
    with pytest.raises(SkyspotError, match=r"l.gpkg could not be read as a map layer"):
        read(scene, labels=write_files(tmp_path, {"l.gpkg": content}) / "l.gpkg")


def test_labels_at_and_past_the_edge_are_counted(scene, tmp_path):
    shapes = [*BOXES, (182, 0, 202, 9), (195, 20, 215, 30), (300, 0, 310, 9), None, shapely.Polygon()]
    dataset = read(scene, labels=write_layer(tmp_path / "l.gpkg", shapes))
    assert [row[2:] for row in rows(dataset)][2:] == [((182, 0, 200, 9), 0), ((195, 20, 200, 30), Flag.CUT)]
    assert faults(dataset) == {
        "Features with no usable shape": 2,
        "Labels mostly beyond their scene's edge": 1,
        "Labels outside the imagery": 1,
    }


def test_a_raster_labelled_in_one_corner_is_used_only_there(tmp_path, caplog):
    scene, labels = write_scene(tmp_path / "a.tif", 800), write_layer(tmp_path / "l.gpkg", grid_of_boxes(200))
    dataset = read(scene, labels=labels)
    assert "keep to the labelled part" in caplog.text
    corner, splits = shapely.box(0, 0, 220, 220), split_dataset(dataset, TWO_WAY)
    assert all(corner.covers(part.images[0].area) for part in (dataset, splits.train, splits.val))
    found = Detections([(500, 500, 508, 508), *grid_of_boxes(200)], [0.9] + [0.5] * 100)
    assert score_dataset(dataset, [found]).map50 == 1
    assert score_dataset(read(scene, labels=labels, aoi="all"), [found]).map50 < 1


def test_an_aoi_names_the_labelled_ground(scene, tmp_path):
    write_scene(tmp_path / "images" / "b.tif", left_px=200)
    write_scene(tmp_path / "images" / "c.tif", left_px=400)
    write_layer(tmp_path / "l.gpkg", [*BOXES, (50, 96, 60, 110)])
    dataset = read(tmp_path, aoi=write_layer(tmp_path / "aoi.geojson", [(0, 0, 300, 100)], 4326))
    assert {image.name: round(image.area.area) for image in dataset.images} == {"a.tif": 20_000, "b.tif": 10_000}
    assert [row[3] for row in rows(dataset)] == [0, Flag.CUT]
    assert faults(dataset) == {"Images with no labels": 1, "Labels outside the labelled area": 2}
    with pytest.raises(SkyspotError, match=r"far.gpkg lies outside the imagery"):
        read(scene, labels=tmp_path / "l.gpkg", aoi=write_layer(tmp_path / "far.gpkg", [(900, 0, 990, 90)]))


def test_labels_under_two_scenes_need_a_column_or_the_users_word(scene, tmp_path):
    write_scene(tmp_path / "images" / "b.tif")
    write_layer(tmp_path / "l.gpkg", BOXES, seen_in=["a", "b.tif"])
    with pytest.raises(SkyspotError, match=r"several scenes, a.tif and b.tif.*--image-column.*--static-objects"):
        read(tmp_path)
    assert [row[::2] for row in rows(read(tmp_path, image_column="seen_in"))] == [
        ("a.tif", BOXES[0]),
        ("b.tif", BOXES[1]),
    ]
    assert read(tmp_path, static_objects=True).target_count == 4


def test_a_label_may_straddle_neighbouring_scenes(scene, tmp_path):
    write_scene(tmp_path / "images" / "b.tif", left_px=200)
    write_layer(tmp_path / "l.gpkg", [(182, 0, 202, 9)])
    assert rows(read(tmp_path, aoi="all")) == [
        ("a.tif", "object", (182, 0, 200, 9), 0),
        ("b.tif", "object", (0, 0, 2, 9), Flag.CUT),
    ]


def test_birds_clicked_off_centre_are_scored_by_distance(scene, tmp_path):
    centers = np.array([(20, 20), (100, 100), (180, 180)])
    clicks = [shapely.Point(centers[0] + (3, 0)), shapely.MultiPoint(centers[1:] + (0, 3))]  # noqa: RUF005
    dataset = read(scene, labels=write_layer(tmp_path / "l.gpkg", clicks), point_size="7.5m")
    assert dataset.images[0].objects.sizes == pytest.approx(np.full((3, 2), 15), abs=0.01)
    assert score_dataset(dataset, [Detections(np.hstack([centers - 2, centers + 2]))]).map50 == 1


def test_a_table_of_longitudes_and_latitudes(scene, tmp_path):
    point = geopandas.read_file(write_layer(tmp_path / "l.gpkg", [shapely.Point(50, 70)], 4326)).geometry[0]
    write_files(tmp_path, {"l.csv": f"Latitude;Longitude\n{point.y};{point.x}".replace(".", ",")})
    assert rows(read(scene, labels=tmp_path / "l.csv", point_size="10px"))[0][2] == (45, 65, 55, 75)


def test_detections_in_an_ignore_region_are_neither_hits_nor_false_alarms(scene, tmp_path):
    labels = write_layer(tmp_path / "l.gpkg", [BOXES[0], (100, 100, 200, 130)], label=["car", "car park"])
    dataset = read(scene, labels=labels, ignore_classes=("car park",), aoi="all")
    cars = [(x, 105, x + 10, 125) for x in range(105, 195, 18)]
    scores = score_dataset(dataset, [Detections([*cars, BOXES[0]], [0.9] * 5 + [0.5])])
    assert (dataset.target_count, scores.map50, scores.precision) == (1, 1, 1)


def detect(scene, out, classes):
    with open_scene(scene) as opened, open_writer(out, classes=classes) as writer:
        writer.append(opened.header, Detections(BOXES, [0.9, 0.4]))
        writer.finish_scene(SceneReport(opened.header, count=2))
    return out


@pytest.mark.parametrize("suffix", ["csv", "gpkg", "geojson", "parquet"])
def test_what_detect_wrote_is_both_labels_and_detections(tmp_path, suffix):
    scene = write_scene(tmp_path / "-a.tif")
    found = detect(scene, tmp_path / f"found.{suffix}", ["=1+1"])
    dataset = read(tmp_path)
    assert rows(dataset) == [("-a.tif", "=1+1", box, 0) for box in BOXES]
    assert dataset.images[0].objects.scores.tolist() == [1, 1]
    detections = read_detections(found, dataset)["-a.tif"]
    assert detections.scores.tolist() == [0.9, 0.4]
    assert detections.boxes == pytest.approx(np.array(BOXES), abs=0.01)


def test_a_feature_added_by_hand_has_no_score_image_or_class(scene, tmp_path):
    found = detect(scene, tmp_path / "found.gpkg", ["ship"])
    drawn = geopandas.read_file(write_layer(tmp_path / "drawn.fgb", [(60, 20, 80, 30)]))
    drawn.to_file(found, layer="detections", mode="a")
    geopandas.read_file(write_layer(tmp_path / "area.fgb", [(0, 0, 100, 100)])).to_file(found, layer="reviewed")
    with pytest.raises(SkyspotError, match="Name the area's layer"):
        read(scene, labels=found, aoi=found)
    dataset = read(scene, labels=found, aoi=f"{found}:reviewed")
    assert rows(dataset) == [("a.tif", "ship", BOXES[0], 0), ("a.tif", "ship", (60, 20, 80, 30), 0)]


def test_plots_far_apart_are_each_used_alone_but_scattered_labels_cover_the_raster(tmp_path, caplog):
    scene, plot = write_raster(tmp_path / "a.tif", np.zeros((1200, 1200), np.uint8)), np.array(grid_of_boxes(120))
    scattered = np.random.default_rng(0).uniform(0, 1190, (40, 2))
    assert read(scene, labels=write_layer(tmp_path / "all.gpkg", np.hstack([scattered, scattered + 8]).tolist()))
    assert "keep to the labelled part" not in caplog.text
    dataset = read(scene, labels=write_layer(tmp_path / "plots.gpkg", [*plot.tolist(), *(plot + 1060).tolist()]))
    assert "keep to the labelled part" in caplog.text
    assert not dataset.images[0].area.intersects(shapely.box(140, 0, 1040, 1200))
    splits = split_dataset(dataset, TWO_WAY)
    assert splits.train.target_count + splits.val.target_count == 2 * len(plot)


@pytest.mark.parametrize("crs", [32633, 4326])
@pytest.mark.parametrize("columns", ["X,Y", "WKT"])
def test_map_coordinates_in_a_table_from_a_gis_are_not_taken_for_pixels(scene, tmp_path, crs, columns):
    clicks = [shapely.Point(50, 70), shapely.Point(150, 120)]
    points = geopandas.read_file(write_layer(tmp_path / "l.gpkg", clicks, crs)).geometry
    lines = [point.wkt if columns == "WKT" else f"{point.x},{point.y}" for point in points]
    write_files(tmp_path, {"l.csv": "\n".join([columns, *lines])})
    dataset = read(scene, labels=tmp_path / "l.csv", point_size="10px")
    assert [row[2] for row in rows(dataset)] == [(45, 65, 55, 75), (145, 115, 155, 125)]


def test_pixels_in_a_table_stay_pixels_on_a_raster_whose_coordinates_look_like_them(tmp_path):
    scene = write_raster(tmp_path / "a.tif", np.zeros((200, 200), np.uint8), transform=north_up(1, 0, 200))
    write_files(tmp_path, {"l.csv": "x,y\n50,70\n150,120"})
    assert rows(read(scene, labels=tmp_path / "l.csv", point_size="10px"))[0][2] == (45, 65, 55, 75)


def test_boxes_in_degrees_are_not_taken_for_pixels(scene, tmp_path):
    write_files(tmp_path, {"l.csv": "minx,miny,maxx,maxy\n15.0001,45.1530,15.0002,45.1531"})
    with pytest.raises(SkyspotError, match=r"l.csv:2: every label is less than a pixel across"):
        read(scene, labels=tmp_path / "l.csv")


def test_a_column_that_only_looks_like_one_of_images_can_be_disregarded(scene, tmp_path):
    merged = write_layer(tmp_path / "l.gpkg", BOXES, file=["C:/north.shp", "C:/south.shp"])
    with pytest.raises(SkyspotError, match="--image-column none"):
        read(scene, labels=merged)
    assert read(scene, labels=merged, image_column="none").target_count == 2


def test_the_table_of_scenes_is_not_taken_for_the_labels_when_it_comes_first(tmp_path):
    path = tmp_path / "found.gpkg"
    for layer, side in (("scenes", 100), ("reviewed", 50), ("detections", 5)):
        geopandas.GeoDataFrame(geometry=[shapely.box(0, 0, side, side)], crs=32633).to_file(path, layer=layer)
    assert read_layer(path)[1][0].area == 25


def test_every_path_may_start_at_the_home_folder(scene, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    write_layer(tmp_path / "l.gpkg", BOXES, score=[0.9, 0.8])
    write_layer(tmp_path / "area.gpkg", [(0, 0, 100, 100)])
    dataset = read("~/images", labels="~/l.gpkg", aoi="~/area.gpkg:area")
    assert rows(dataset) == [("a.tif", "object", BOXES[0], 0)]
    assert read_detections("~/l.gpkg", dataset)["a.tif"].scores.tolist() == [0.9, 0.8]
    with pytest.raises(SkyspotError, match="would replace the input"):
        check_output(tmp_path / "area.gpkg", inputs=["~/area.gpkg:area"], overwrite=True)

    write_files(tmp_path, {"labels/a.txt": "0 0.1 0.2 0.1 0.2"})
    for settings in ("path: ~/\ntrain: images", "train: ~/images"):
        write_files(tmp_path, {"far/away/data.yaml": f"{settings}\nnames: [ship]"})
        assert rows(read("~/far/away/data.yaml")) == [("a.tif", "ship", BOXES[0], 0)]


def test_a_geojson_feature_of_a_misspelt_type_is_not_lost_in_silence(scene, tmp_path, caplog):
    labels = write_layer(tmp_path / "l.geojson", BOXES, coordinates=["a", "b"])
    assert read(scene, labels=labels, aoi="all").target_count == 2
    assert not caplog.text.count("left out")
    document = json.loads(labels.read_text())
    document["features"][1]["type"] = "feature"
    labels.write_text(json.dumps(document))
    assert read(scene, labels=labels, aoi="all").target_count == 1
    assert 'not "Feature", left out: 1 (numbers 1,' in caplog.text
