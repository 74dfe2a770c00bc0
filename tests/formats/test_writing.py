import csv
import errno
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from placed_scenes import CLASSES, EAST, NORTH, TWO, UTM, placed, plain, write
from pyproj import Geod, Transformer

from skyspot.errors import SkyspotError
from skyspot.formats.layers import spool
from skyspot.formats.layers.spreadsheet import read_rows, write_rows
from skyspot.formats.writing import SceneReport, check_output, open_writer, scanned_scenes
from skyspot.geometry import NO_CLASS, Detections, Flag, boxes_around
from skyspot.imagery import SceneHeader

MAPS = ["gpkg", "geojson", "fgb", "parquet", "shp"]
FOLDERS = ["yolo", "voc", "dota", "visdrone"]


def read(path, **options):
    layer = gpd.read_parquet(path) if path.suffix == ".parquet" else gpd.read_file(path, **{"layer": 0} | options)
    return layer.sort_values(["image", "score"], ascending=[True, False], ignore_index=True) if len(layer) else layer


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def scattered(count):
    corners = np.random.default_rng(0).uniform(0, 990, (count, 2))
    return Detections(np.hstack([corners, corners + 9]))


@pytest.mark.parametrize("suffix", MAPS)
def test_objects_lie_where_they_were_found(tmp_path, suffix):
    layer = read(write(tmp_path / f"found.{suffix}", (placed("港/é.tif"), TWO)))

    assert layer.crs.to_epsg() == (4326 if suffix == "geojson" else 32633)
    assert list(layer.columns) == ["image", "class", "score", "length_m", "width_m", "area_m2", "geometry"]
    assert layer[["image", "class", "score"]].values.tolist() == [["港/é.tif", "ship", 0.9], ["港/é.tif", "plane", 0.5]]
    expected = [EAST + 5, NORTH - 15, EAST + 25, NORTH - 10]
    np.testing.assert_allclose(layer.to_crs(UTM).geometry[0].bounds, expected, atol=1e-3, rtol=0)
    assert suffix == "shp" or shapely.is_ccw(layer.exterior).all()


@pytest.mark.parametrize("suffix", MAPS)
def test_nothing_found_is_a_valid_layer(tmp_path, suffix):
    layer = read(write(tmp_path / f"found.{suffix}", (placed(), Detections())))
    assert len(layer) == 0
    assert suffix == "geojson" or (layer.crs.to_epsg() == 32633 and "score" in layer)


@pytest.mark.parametrize("suffix", MAPS)
def test_points(tmp_path, suffix):
    layer = read(write(tmp_path / f"found.{suffix}", (placed(), TWO), points=True)).to_crs(UTM)
    assert "length_m" not in layer
    assert layer.geometry[0].equals_exact(shapely.Point(EAST + 15, NORTH - 12.5), 1e-3)


@pytest.mark.parametrize(("crs", "lon", "lat"), [("EPSG:2363", 117.2, 36.07), ("EPSG:4326", 134.75, 36.07)])
def test_axis_order_of_the_crs_does_not_matter(tmp_path, crs, lon, lat):
    x, y = Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    step = 1e-5 if crs == "EPSG:4326" else 1
    scene = placed(crs=crs, x=x - 30 * step, y=y + 25 * step, step=step), TWO[:1]

    (feature,) = json.loads(write(tmp_path / "a.geojson", scene).read_text())["features"]
    np.testing.assert_allclose(
        np.mean(feature["geometry"]["coordinates"][0][:4], axis=0), (lon, lat), atol=1e-7, rtol=0
    )
    (row,) = rows(write(tmp_path / "a.csv", scene))
    assert (float(row["lon"]), float(row["lat"])) == pytest.approx((lon, lat), abs=1e-7)
    layer = read(write(tmp_path / "a.gpkg", scene))
    assert layer.crs == crs and layer.geometry[0].contains(shapely.Point(x, y))


@pytest.mark.parametrize(
    "scene",
    [
        placed(),
        placed(crs="EPSG:2263", x=1e6, y=2e5, step=1),  # feet
        placed(crs="EPSG:3857", x=1e6, y=9e6, step=1),
        placed(crs="EPSG:4326", x=10, y=70, step=1e-5),
        placed(crs="EPSG:3031", x=-100, y=100, step=1),  # over the pole
    ],
)
def test_measures_are_true_metres(tmp_path, scene):
    layer = read(write(tmp_path / "a.gpkg", (scene, TWO)))
    for row in layer.to_crs(4326).itertuples():
        sides = Geod(ellps="WGS84").line_lengths(*row.geometry.exterior.xy)
        assert (row.length_m, row.width_m) == pytest.approx((max(sides), min(sides)), rel=1e-3)
        assert row.area_m2 == pytest.approx(sides[0] * sides[1], rel=1e-3)


@pytest.mark.parametrize("bearing", [0, 45, 90, 135])
@pytest.mark.parametrize("order", [1, -1])
def test_oriented_objects(tmp_path, bearing, order):
    angle = np.radians(bearing)
    axes = np.array([[np.sin(angle), -np.cos(angle)], [np.cos(angle), np.sin(angle)]])
    corners = (np.array([[-20, -5], [20, -5], [20, 5], [-20, 5]]) @ axes + 100)[None, ::order]
    scene = placed(), Detections(boxes_around(corners), corners=corners)

    layer = read(write(tmp_path / "a.gpkg", scene, oriented=True))
    assert layer.loc[0, ["length_m", "width_m", "bearing"]].tolist() == pytest.approx([20, 5, bearing], abs=0.01)
    assert layer.area[0] == pytest.approx(100) and layer.exterior[0].is_ccw
    (row,) = rows(write(tmp_path / "a.csv", scene, oriented=True))
    assert ",".join(row).startswith("image,class,score,xmin,ymin,xmax,ymax,x1,y1,x2,y2,x3,y3,x4,y4,lon,lat,")
    np.testing.assert_allclose([float(cell) for cell in list(row.values())[7:15]], corners.ravel(), atol=1e-3)


@pytest.mark.parametrize("suffix", MAPS)
def test_scenes_in_different_crss_share_a_layer(tmp_path, suffix):
    layer = read(write(tmp_path / f"a.{suffix}", (placed("a.tif"), TWO[:1]), (placed("b.tif", "EPSG:32718"), TWO[:1])))
    for index, crs in enumerate([UTM, "EPSG:32718"]):
        assert layer.iloc[[index]].to_crs(crs).centroid.iloc[0].distance(shapely.Point(EAST + 15, NORTH - 12.5)) < 1e-3


def test_longitudes_past_180_are_kept_only_in_the_scenes_own_crs(tmp_path):
    scene = placed(crs="EPSG:4326", x=200, y=20, step=1e-6), TWO[:1]
    for suffix, lon in [("geojson", -160), ("gpkg", 200)]:
        assert read(write(tmp_path / f"a.{suffix}", scene)).total_bounds[0] == pytest.approx(lon, abs=1e-3)
    assert float(rows(write(tmp_path / "a.csv", scene))[0]["lon"]) == pytest.approx(-160, abs=1e-3)


def test_the_antimeridian_stretches_nothing_round_the_world(tmp_path):
    x, y = Transformer.from_crs(4326, 32760, always_xy=True).transform(180, -17)
    out = write(tmp_path / "a.geojson", (placed(crs="EPSG:32760", x=x - 15, y=y), TWO[:1]))
    west, _, east, _ = read(out).total_bounds
    assert east - west < 0.001
    (scene,) = rows(tmp_path / "a.geojson.scenes.csv")
    assert len(shapely.from_wkt(scene["WKT"]).geoms) == 2
    assert float(scene["scanned_km2"]) == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize("suffix", MAPS)
def test_no_coordinates_are_invented(tmp_path, suffix):
    out = tmp_path / f"a.{suffix}"
    with pytest.raises(SkyspotError, match=r"a\.jpg has no georeferencing.*\.csv"):
        check_output(out, headers=[placed(), plain(gsd_m=0.5)], overwrite=False)
    with pytest.raises(SkyspotError, match="no georeferencing"):
        write(out, (placed(), TWO), (plain(), TWO))
    assert not list(tmp_path.iterdir())


def test_csv_has_only_the_columns_that_apply(tmp_path):
    assert write(tmp_path / "a.csv", (plain(), TWO[1:])).read_text().splitlines() == [
        "image,class,score,xmin,ymin,xmax,ymax",
        "a.jpg,plane,0.500000,100.250,200.500,110.000,230.000",
    ]
    bare, scaled, mapped = rows(
        write(tmp_path / "a.csv", (plain("a"), TWO[:1]), (plain("b", 0.1), TWO[:1]), (placed(), TWO[:1]))
    )
    assert (bare["lon"], bare["length_m"], scaled["lon"], scaled["length_m"]) == ("", "", "", "4.0000")
    assert float(mapped["lon"]) == pytest.approx(15, abs=0.001)


def test_labels_have_no_score_and_keep_their_flags(tmp_path):
    labels = TWO.replace(labels=[0, NO_CLASS], flags=[0, Flag.IGNORE_REGION])
    table = rows(write(tmp_path / "a.csv", (plain(), labels), scored=False))
    assert list(table[0]) == ["image", "class", "xmin", "ymin", "xmax", "ymax", "flag"]
    assert [(row["class"], row["flag"]) for row in table] == [("ship", "0"), ("", "8")]


def test_names_stay_text(tmp_path):
    classes = ("=1+1", "x'); DROP TABLE scenes; --\"<b>%s")
    scene = placed("../x\udcff.tif"), TWO
    for suffix in MAPS:
        layer = read(write(tmp_path / "out" / f"a.{suffix}", scene, classes=classes))
        assert layer["class"].tolist() == list(classes) and layer["image"][0] == "../x\\udcff.tif"
    table = rows(write(tmp_path / "out" / "a.csv", (plain("@x.jpg"), TWO), classes=classes))
    assert [table[0]["image"], table[0]["class"], table[1]["class"]] == ["'@x.jpg", "'=1+1", classes[1]]
    assert rows(tmp_path / "out" / "a.csv.scenes.csv")[0]["image"] == "'@x.jpg"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@given(st.text("'=+-@\t\r\n\",;.1aé "))
def test_any_text_survives_a_spreadsheet(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    write_rows(path, ["a", "b"], [[text, -1.5]])
    assert list(read_rows(path, ["a"]))[1] == [text, "-1.5"]
    assert not rows(path)[0]["a"].startswith(("=", "+", "@", "\t", "\r", "-a"))


@pytest.mark.parametrize("to", [*MAPS, "csv", "coco", *FOLDERS])
def test_one_name_in_two_folders_is_two_images(tmp_path, to):
    out = tmp_path / ("found" if to in FOLDERS else "found.json" if to == "coco" else f"found.{to}")
    write(out, (placed("a/DJI_0001.JPG"), TWO[:1]), (placed("b/DJI_0001.JPG"), TWO[1:]), to=to, classes=("car", "bus"))
    assert list(scanned_scenes(out, to)) == ["a/DJI_0001.JPG", "b/DJI_0001.JPG"]
    if to == "coco":
        assert len({result["image_id"] for result in json.loads(out.read_text())}) == 2
    elif to == "dota":
        assert len({line.split()[0] for file in out.rglob("Task*.txt") for line in file.read_text().splitlines()}) == 2
    elif to in FOLDERS:
        assert len(list(out.rglob("*DJI_0001*"))) == 2
    else:
        assert set(gpd.read_file(out)["image"] if to == "csv" else read(out)["image"]) == set(scanned_scenes(out))


@pytest.mark.parametrize("to", ["yolo", "voc", "dota"])
def test_label_files_stay_in_their_folder(tmp_path, to):
    write(tmp_path / "deep" / "out", (plain("../../x.jpg"), TWO), to=to, classes=("../../y", "=1+1"))
    outside = {path.name for path in tmp_path.rglob("*") if tmp_path / "deep" / "out" not in path.parents}
    assert outside == {"deep", "out", "out.scenes.csv"}


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_the_table_of_scenes_tells_nothing_found_from_not_read(tmp_path, suffix):
    out = write(
        tmp_path / f"a.{suffix}",
        (SceneReport(placed("half.tif"), scanned_area=shapely.box(0, 0, 500, 1000)), TWO),
        (placed("calm.tif"), Detections()),
        (SceneReport(placed("cut.tif"), "failed", error="read failed"), TWO),
        (SceneReport(placed("void.tif"), scanned_area=shapely.Polygon()), Detections()),
    )
    assert set(read(out)["image"]) == {"half.tif"}
    table = gpd.read_file(out, layer="scenes") if suffix == "gpkg" else gpd.read_file(f"{out}.scenes.csv")
    assert table["status"].tolist() == ["scanned", "scanned", "failed", "scanned"]
    figures = table[["count", "scanned_km2"]].replace("", np.nan).astype(float)
    np.testing.assert_allclose(figures, [[2, 0.125], [0, 0.25], [np.nan, np.nan], [0, 0]], rtol=1e-3)
    assert table["error"][2] == "read failed" and table.geometry[1].contains(read(out).geometry[0])


@pytest.mark.parametrize("suffix", [*MAPS, "csv"])
def test_a_scene_that_never_opened_is_only_reported(tmp_path, suffix):
    with open_writer(tmp_path / f"a.{suffix}", classes=CLASSES) as writer:
        writer.finish_scene(SceneReport(SceneHeader("gone.tif", 0, 0), "failed", error="no such file"))
    assert scanned_scenes(tmp_path / f"a.{suffix}") == {}


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "csv"])
def test_extending_keeps_corrections(tmp_path, suffix):
    out = tmp_path / f"a.{suffix}"
    write(out, (SceneReport(placed(), settings="one"), TWO), (SceneReport(placed("b.tif"), "failed"), Detections()))
    if suffix == "csv":
        write_rows(out, ["note", *(table := list(read_rows(out, [])))[0]], [["checked", *table[1]]])
    else:
        read(out)[:1].assign(note="checked").to_file(out, layer="detections")

    check_output(out, overwrite=False, extend=True)
    write(out, (SceneReport(placed("b.tif", "EPSG:32634", x=EAST - 500_000), settings="two"), TWO), extend=True)

    layer = gpd.read_file(out, layer=0)
    assert layer["image"].tolist() == ["a.tif", "b.tif", "b.tif"] and layer["note"][0] == "checked"
    assert scanned_scenes(out) == {"a.tif": "one", "b.tif": "two"}
    if suffix != "csv":
        assert layer.to_crs(32634).centroid[1].distance(shapely.Point(15, NORTH - 12.5)) < 1e-3
        assert len(gpd.read_file(out, layer="detections", bbox=layer.geometry[1].bounds)) == 1


@pytest.mark.parametrize(
    ("name", "to", "message"),
    [
        ("a.txt", None, "does not tell the format"),
        ("a", "kml", "no such format"),
        ("a.gpkg", "csv", "the suffix means gpkg"),
        ("a", "shp", "ends with .shp"),
        ("old.csv", None, "already exists"),
        ("parts.shp", None, r"parts\.dbf already exists"),
    ],
)
def test_refusals_before_any_work(tmp_path, name, to, message):
    (tmp_path / "old.csv").write_text("corrected by hand")
    (tmp_path / "parts.dbf").touch()
    with pytest.raises(SkyspotError, match=message):
        check_output(tmp_path / name, to, overwrite=False)


def test_a_file_that_another_program_has_locked_is_refused_before_any_work(tmp_path, monkeypatch):
    def locked(path, mode):
        raise PermissionError(errno.EACCES, "Permission denied")

    out = write(tmp_path / "a.csv", (placed(), TWO))
    with monkeypatch.context() as patch, pytest.raises(SkyspotError, match="Close it"):
        patch.setattr(Path, "open", locked)
        check_output(out, overwrite=False, extend=True)


def test_classes_that_a_format_cannot_hold_are_refused_before_any_work(tmp_path):
    with pytest.raises(SkyspotError, match="cannot hold the classes ship"):
        check_output(tmp_path / "out", "visdrone", classes=CLASSES, overwrite=False)


@pytest.mark.parametrize("to", ["coco", *FOLDERS])
def test_scenes_that_would_share_a_label_file_are_refused_before_any_work(tmp_path, to):
    with pytest.raises(SkyspotError, match="would share one label file"):
        check_output(tmp_path / "out", to, headers=[plain("a.jpg"), plain("a.tif")], overwrite=False)


def test_yolo_lines_are_as_labelling_tools_read_them(tmp_path):
    out = write(tmp_path / "out", (plain(), TWO[:1]), (SceneReport(plain("b.jpg"), "failed"), TWO), to="yolo")
    assert (out / "a.txt").read_text() == "0 0.03 0.03125 0.04 0.0125\n" and not (out / "b.txt").exists()


def test_an_input_is_never_the_output(tmp_path):
    (tmp_path / "in").mkdir()
    area, listing = tmp_path / "area.geojson", tmp_path / "in" / "list.txt"
    area.touch()
    listing.touch()
    (tmp_path / "alias.geojson").hardlink_to(area)
    for out, to in [(area, None), (tmp_path / "alias.geojson", None), (tmp_path / "in", "yolo")]:
        with pytest.raises(SkyspotError, match="would replace the input"):
            check_output(out, to, inputs=[tmp_path / "missing.tif", area, listing], overwrite=True)


def test_overwriting_replaces_a_folder_of_labels_and_no_other(tmp_path):
    out = write(tmp_path / "out", (plain("old.jpg"), TWO), to="yolo")
    (out / ".DS_Store").touch()
    write(out, (plain("new.jpg"), TWO), to="yolo")
    assert list(out.rglob("new.txt")) and not list(out.rglob("old.txt"))
    (out / "photo.jpg").touch()
    with pytest.raises(SkyspotError, match="holds more than labels"):
        check_output(out, "yolo", overwrite=True)


def test_overwriting_leaves_no_stale_companions(tmp_path):
    out = write(tmp_path / "a.shp", (placed(), TWO))
    out.with_suffix(".qix").touch()
    with open_writer(out, classes=CLASSES, scored=False) as writer:
        writer.append(placed(), TWO)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".cpg", ".dbf", ".prj", ".shp", ".shx"]


def test_an_interrupted_job_leaves_the_earlier_output(tmp_path):
    out = write(tmp_path / "a.gpkg", (placed(), TWO))
    before = out.read_bytes()
    with pytest.raises(KeyboardInterrupt), open_writer(out, classes=CLASSES) as writer:
        writer.append(placed(), TWO[:1])
        raise KeyboardInterrupt
    assert out.read_bytes() == before and list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("suffix", [*MAPS, "csv"])
def test_a_full_disk_leaves_the_earlier_output(tmp_path, suffix):
    resource = pytest.importorskip("resource")
    scene = placed(), scattered(1500)
    out = write(tmp_path / f"a.{suffix}", scene)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    largest = max(map(len, before.values()))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (1000, largest * 9 // 10, largest - 10):  # in the spool, in the body, and at the last write
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(SkyspotError, match=r"could not be written.*free space"):
                write(out, scene)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "csv"])
def test_memory_does_not_grow_with_the_objects(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(spool, "BATCH_ROWS", 500)
    header, objects = placed(), scattered(500)

    def peak(parts):
        tracemalloc.start()
        with open_writer(tmp_path / f"{parts}.{suffix}", classes=CLASSES) as writer:
            for _ in range(parts):
                writer.append(header, objects)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(20) < 1.25 * peak(5)


def test_common_formats_import_no_heavy_library(tmp_path):
    code = (
        "import sys; from placed_scenes import *; import skyspot.api.result\n"
        "for suffix in ('gpkg', 'geojson', 'csv'): write(f'{sys.argv[1]}/a.{suffix}', (placed(), TWO))\n"
        "print(sorted({'pandas', 'pyogrio', 'pyarrow', 'matplotlib', 'scipy', 'torch'} & set(sys.modules)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=Path(__file__).parents[1], text=True)
    assert printed.strip() == "[]"


def test_a_geopackage_is_read_back_whatever_its_path_holds(tmp_path):
    out = write(tmp_path / "50%20 #é&" / "found.gpkg", (placed("a.tif"), TWO))
    assert list(scanned_scenes(out)) == ["a.tif"]
