import csv
import json

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from placed_scenes import EAST, NORTH, UTM, placed, plain, write
from pyproj import Transformer
from typer.testing import CliRunner

from skyspot.api.count import count
from skyspot.cli.app import app
from skyspot.errors import SkyspotError
from skyspot.formats.layers.survey import Survey
from skyspot.formats.layers.zones import Zone
from skyspot.formats.writing import SceneReport
from skyspot.geometry import Detections
from skyspot.scoring.counts import count_objects

OUTSIDE = "(outside all zones)"


def near(value):
    return pytest.approx(value, rel=1e-3)


def at(*xs, y=500, label=0, score=0.9):
    return Detections([[x - 10, y - 10, x + 10, y + 10] for x in xs], [score] * len(xs), [label] * len(xs))


def scene(name="a.tif", x=0):
    """One square kilometre in 1 m pixels."""
    return placed(name, x=EAST + x, step=1)


def strip(x1, x2):
    return shapely.box(EAST + x1, NORTH - 1000, EAST + x2, NORTH)


def zones_file(path, areas, crs=UTM, column="name", names=None):
    gpd.GeoDataFrame({column: names or list(areas)}, geometry=list(areas.values()), crs=UTM).to_crs(crs).to_file(path)
    return path


def ships(counts, field="count"):
    rows = [row for row in counts.rows if row.class_name == "ship"]
    return {(row.image, row.zone) if row.image else row.zone: getattr(row, field) for row in rows}


@pytest.fixture
def zones(tmp_path):
    areas = {"west": strip(0, 400), "calm": strip(400, 500), "east": strip(800, 1200), "far": strip(1200, 1500)}
    return zones_file(tmp_path / "zones.gpkg", areas)


@pytest.fixture
def found(tmp_path):
    return write(tmp_path / "found.gpkg", (scene(), at(100, 395, 600, 900)))


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb", "parquet", "shp", "csv"])
def test_every_zone_and_class_has_a_row(tmp_path, zones, suffix):
    counts = count(write(tmp_path / f"found.{suffix}", (scene(), at(100, 395, 600, 900))), zones)

    assert [row.class_name for row in counts.rows] == ["ship", "plane", "tank"] * 5
    assert ships(counts) == {"west": 2, "calm": 0, "east": 1, "far": None, OUTSIDE: 1}
    assert ships(counts, "per_km2") == {
        "west": near(5),
        "calm": 0,
        "east": near(5),
        "far": None,
        OUTSIDE: near(1 / 0.3),
    }
    assert ships(counts, "coverage") == {"west": near(1), "calm": near(1), "east": near(0.5), "far": 0, OUTSIDE: None}


@pytest.mark.parametrize("crs", [4326, 3857])
def test_zones_in_another_crs_give_true_areas_and_no_slivers(tmp_path, found, crs):
    counts = count(found, zones_file(tmp_path / "z.gpkg", {"in": strip(0, 500), "beside": strip(1000, 2000)}, crs))
    assert ships(counts) == {"in": 2, "beside": None, OUTSIDE: 2}
    assert ships(counts, "scanned_km2")["in"] == near(0.5)


def test_empty_and_failed_ground_is_not_scanned_ground(tmp_path, zones, caplog):
    layer = write(
        tmp_path / "a.gpkg",
        (SceneReport(scene(), scanned_area=shapely.box(0, 0, 200, 1000)), at(100)),
        (SceneReport(scene("b.tif", 1000), "failed"), at(300)),
    )
    counts = count(layer, zones)
    assert ships(counts) == {"west": 1, "calm": None, "east": None, "far": None, OUTSIDE: 0}
    assert ships(counts, "per_km2")["west"] == near(5) and "b.tif" in caplog.text
    assert ships(count(layer, by_scene=True)) == {("a.tif", "(all)"): 1, ("b.tif", "(not read)"): None}


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "fgb", "parquet", "shp", "csv"])
def test_nothing_found_is_zero(tmp_path, zones, suffix):
    layer = write(tmp_path / f"a.{suffix}", (scene(), Detections()))
    assert ships(count(layer, zones, min_score=0.5))["west"] == 0 and ships(count(layer)) == {"(all)": 0}


def test_a_layer_corrected_by_hand(found, zones, caplog):
    drawn = gpd.GeoDataFrame(
        {"class": ["ship ", None, "Ship", "ship", "ship"]},
        geometry=[strip(440, 460), strip(10, 20), strip(10, 20), strip(1300, 1310), None],
        crs=UTM,
    )
    pd.concat([gpd.read_file(found, layer=0)[1:], drawn]).to_file(found, layer="detections")

    counts = count(found, zones)
    assert ships(counts) == {"west": 1, "calm": 1, "east": 1, "far": 1, OUTSIDE: 1, "(no location)": 1}
    assert ships(counts, "per_km2")["far"] is None and "spelt alike" in caplog.text
    assert sum(row.count or 0 for row in counts.rows) == 8 and "(no class)" in {row.class_name for row in counts.rows}
    assert sum(ships(count(found, min_score=0.95)).values()) == 3
    assert ships(count(found, by_scene=True)) == {
        ("a.tif", "(all)"): 4,
        ("(no scene)", "(all)"): 2,
    }


@pytest.mark.parametrize("table_of_scenes", [True, False])
def test_overlapping_scenes_are_never_silently_added(tmp_path, caplog, table_of_scenes):
    # The object at 1002 m shows in the first scene only as a piece, whose centre is at 996 m.
    first = Detections.concatenate([at(100, 600, 900), Detections([[992, 490, 1000, 510]])])
    layer = write(tmp_path / "a.geojson", (scene(), first), (scene("b.tif", 500), at(102, 402, 502, 900)))
    if not table_of_scenes:
        (tmp_path / "a.geojson.scenes.csv").unlink()

    assert ships(count(layer)) == {("a.tif", "(all)"): 4, ("b.tif", "(all)"): 4}
    assert "a.tif and b.tif overlap" in caplog.text
    for total, objects, km2 in [("same-objects", 5, 1.5), ("different-dates", 8, 2)]:
        counts = count(layer, total=total)
        assert ships(counts) == {"(all)": objects}
        assert ships(counts, "scanned_km2")["(all)"] == (near(km2) if table_of_scenes else None)


def test_scenes_of_one_place_counted_apart_in_zones(tmp_path, zones):
    layer = write(tmp_path / "a.gpkg", (scene("may.tif"), at(100, 200)), (scene("june.tif"), at(100)))
    counts = ships(count(layer, zones))
    assert (counts["may.tif", "west"], counts["june.tif", "west"], counts["far"]) == (2, 1, None)
    assert ships(count(layer, zones, total="same-objects"))["west"] == 2
    assert ships(count(layer, zones, total="different-dates"), "coverage")["west"] == pytest.approx(1)


def test_scenes_that_only_touch_are_added(tmp_path):
    layer = write(tmp_path / "a.csv", (scene(), at(100)), (placed("b.tif", x=EAST + 1000, step=0.7), at(100)))
    assert ships(count(layer)) == {"(all)": 2}


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=1, max_size=4), st.integers(0, 99))
def test_the_same_objects_count_once_however_scenes_lie(corners, seed):
    extents = {str(n): shapely.box(x, y, x + 6, y + 6) for n, (x, y) in enumerate(corners)}
    points = shapely.points(np.random.default_rng(seed).uniform(0, 14, (200, 2)))
    scenes, seen = shapely.STRtree(points).query(list(extents.values()), "contains")
    images = scenes.astype(str).astype(object)
    survey = Survey(UTM, ("ship",), np.zeros(len(seen), int), images, points[seen], (), (), extents, None)
    rows = count_objects(survey, [Zone("half", shapely.box(0, 0, 7, 14))], total="same-objects")
    assert sum(row.count for row in rows) == len(set(seen))


def test_a_centre_on_a_border_counts_once_and_nested_zones_are_pointed_out(tmp_path, zones, caplog):
    layer = write(tmp_path / "a.gpkg", (scene(), at(400)))
    assert ships(count(layer, zones)) == {"west": 1, "calm": 0, "east": 0, "far": None, OUTSIDE: 0}
    nested = zones_file(tmp_path / "nested.gpkg", {"county": strip(0, 1000), "town": strip(300, 500)})
    assert ships(count(layer, nested)) == {"county": 1, "town": 1, OUTSIDE: 0} and "Zones overlap" in caplog.text


def test_zones_that_share_a_name_are_joined_only_when_asked(tmp_path, found):
    areas = dict(enumerate([strip(0, 200), strip(200, 500)]))
    zones = zones_file(tmp_path / "z.shp", areas, column="NAME", names=["Å", "Å"])
    assert ships(count(found, zones)) == {"Å (1)": 1, "Å (2)": 1, OUTSIDE: 2}
    assert ships(count(found, zones, zone_column="name")) == {"Å": 2, OUTSIDE: 2}


def test_a_self_crossing_zone_keeps_both_halves(tmp_path, found):
    bow = shapely.Polygon([(EAST, NORTH), (EAST + 1000, NORTH - 1000), (EAST + 1000, NORTH), (EAST, NORTH - 1000)])
    counts = count(found, zones_file(tmp_path / "z.gpkg", {"bow": bow}, column="ADM2_EN"))
    assert ships(counts)["bow"] == 4 and ships(counts, "scanned_km2")["bow"] == near(0.5)


def test_across_the_antimeridian(tmp_path):
    x, y = Transformer.from_crs(4326, 32760, always_xy=True).transform(180, -17)
    layer = write(tmp_path / "a.gpkg", (placed(crs="EPSG:32760", x=x - 500, y=y, step=1), at(100, 800, 900)))
    halves = [shapely.box(0, -90, 180, 90), shapely.box(-180, -20, -170, -10)]
    gpd.GeoDataFrame({"name": ["east", "west"]}, geometry=halves, crs=4326).to_file(tmp_path / "z.geojson")
    counts = count(layer, tmp_path / "z.geojson")
    assert ships(counts) == {"east": 1, "west": 2, OUTSIDE: 0}
    assert ships(counts, "scanned_km2") == pytest.approx({"east": 0.5, "west": 0.5, OUTSIDE: 0}, abs=0.02)


def test_the_whole_world_as_a_zone(tmp_path, found):
    gpd.GeoSeries([shapely.box(-180, -90, 180, 90)], crs=4326).to_file(tmp_path / "z.geojson")
    counts = count(found, tmp_path / "z.geojson")
    assert ships(counts) == {"zone 1": 4, OUTSIDE: 0} and ships(counts, "coverage")["zone 1"] == near(1 / 510e6)


def test_anyones_layer_has_densities_once_its_ground_is_named(tmp_path, zones, found):
    points = [strip(x, x + 2).centroid for x in (100, 300, 600)]
    layer = tmp_path / "theirs.shp"
    gpd.GeoDataFrame({"Species": ["ship"] * 3}, geometry=points, crs=UTM).to_crs(4326).to_file(layer)
    aoi = zones_file(tmp_path / "aoi.geojson", {"reviewed": strip(0, 200)}, 4326)

    assert ships(count(layer, zones)) == {"west": 2, "calm": 0, "east": 0, "far": 0, OUTSIDE: 1}
    assert not any(ships(count(layer, zones), "per_km2").values())
    assert ships(count(layer, zones, aoi="all"), "per_km2")["west"] == near(5)
    for source in (layer, found):
        assert ships(count(source, zones, aoi=aoi)) == {"west": 1, "calm": None, "east": None, "far": None, OUTSIDE: 0}


def test_a_table_in_pixels_counts_but_has_no_zones(tmp_path, zones):
    table = write(tmp_path / "a.csv", (plain("a.jpg"), at(100, 200)), (plain("b.jpg"), Detections()))
    assert ships(count(table)) == {"(all)": 2}
    assert ships(count(table, by_scene=True)) == {("a.jpg", "(all)"): 2, ("b.jpg", "(all)"): 0}
    with pytest.raises(SkyspotError, match="no coordinates on a map"):
        count(table, zones)


def test_a_table_as_a_european_spreadsheet_saves_it(tmp_path, zones):
    table = write(tmp_path / "a.csv", (scene(), at(100, 900)))
    text = table.read_text().replace(",", ";").replace(".", ",").replace("a,tif", "a.tif")
    table.write_text(f"Survey\n{text}", "utf-8-sig", newline="\r\n")
    assert ships(count(table, zones)) == {"west": 1, "calm": 0, "east": 1, "far": None, OUTSIDE: 0}


def test_rows_that_are_not_objects_and_two_spellings_of_an_accent(tmp_path):
    lines = [
        "image,class,xmin,ymin,xmax,ymax,flag",
        "a,\u00e9,1,1,2,2,0",
        "a,e\u0301,3,3,4,4,1",
        "a,,5,5,9,9,8",
        "b,,,,,,",
    ]
    (tmp_path / "a.csv").write_text("\n".join(lines), "utf-8")
    assert [(row.class_name, row.count) for row in count(tmp_path / "a.csv").rows] == [("\u00e9", 2)]


def test_the_reviewed_area_may_be_a_layer_beside_the_detections(found):
    gpd.GeoSeries([strip(0, 500)], crs=UTM).to_file(found, layer="reviewed")
    assert ships(count(found, aoi=f"{found}:reviewed"), "per_km2") == {"(all)": near(4)}


def test_another_layer_does_not_borrow_the_table_of_scenes(found, zones):
    gpd.GeoDataFrame({"class": ["ship"]}, geometry=[strip(1, 2)], crs=UTM).to_file(found, layer="ground survey")
    assert not any(ships(count(found, zones, layer_name="ground survey"), "scanned_km2").values())


def test_bad_zones_are_refused(tmp_path, found, zones):
    with pytest.raises(SkyspotError, match="not a polygon"):
        count(found, zones_file(tmp_path / "lines.gpkg", {"road": strip(0, 9).boundary}))
    zones_file(tmp_path / "bare.shp", {"a": strip(0, 9)}).with_suffix(".prj").unlink()
    with pytest.raises(SkyspotError, match="does not say its CRS"):
        count(found, tmp_path / "bare.shp")
    (tmp_path / "metres.geojson").write_text(shapely.to_geojson(strip(0, 9)))
    with pytest.raises(SkyspotError, match="not a longitude and a latitude"):
        count(found, tmp_path / "metres.geojson")
    with pytest.raises(SkyspotError, match="has no column 'nom'"):
        count(found, zones, zone_column="nom")


def test_outputs(tmp_path, found):
    zones = zones_file(tmp_path / "z.gpkg", {"=1+1": strip(0, 500), "far": strip(2000, 3000)})
    (tmp_path / "counts.gpkg").write_bytes(zones.read_bytes())
    for suffix in ("csv", "json", "gpkg", "geojson"):
        count(found, zones, tmp_path / f"counts.{suffix}", overwrite=True)

    table = list(csv.reader((tmp_path / "counts.csv").read_text().splitlines()))
    assert table[0] == ["zone", "class", "count", "scanned_km2", "coverage", "per_km2"]
    assert (table[1][:3], table[4][:3]) == (["'=1+1", "ship", "2"], ["far", "ship", ""])
    assert json.loads((tmp_path / "counts.json").read_text())[3]["count"] is None
    for layer in (gpd.read_file(tmp_path / "counts.gpkg", layer="counts"), gpd.read_file(tmp_path / "counts.geojson")):
        assert layer["count"][0] == 2 and pd.isna(layer["count"][3])
        assert layer.to_crs(UTM).area[0] == pytest.approx(500_000)
    assert len(gpd.read_file(tmp_path / "counts.gpkg", layer="z")) == 2
    with pytest.raises(SkyspotError, match="already exists"):
        count(found, zones, tmp_path / "counts.csv")
    with pytest.raises(SkyspotError, match="would replace the input"):
        count(found, zones, found, overwrite=True)


@pytest.mark.parametrize("suffix", ["csv", "gpkg"])
def test_a_full_disk_leaves_the_earlier_counts(tmp_path, found, zones, suffix):
    resource = pytest.importorskip("resource")
    count(found, zones, out := tmp_path / f"counts.{suffix}")
    before, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    for target in (out, tmp_path / f"new.{suffix}"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 10, limits[1]))
        try:
            with pytest.raises(SkyspotError, match="could not be written"):
                count(found, zones, target, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert out.read_bytes() == before and not target.exists()


def test_the_command(found, zones):
    arguments = ["count", str(found), "--zones", str(zones)]
    assert ["west", "ship", "2", "0.4003", "100.0%", "4.996"] in map(
        str.split, CliRunner().invoke(app, arguments).stdout.splitlines()
    )
    records = json.loads(CliRunner().invoke(app, [*arguments, "--json", "--total", "same-objects"]).stdout)
    assert records[0]["count"] == 2
