import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from placed_scenes import CLASSES, EAST, NORTH, TWO, UTM, placed, write
from pyproj import CRS

from skyspot.errors import SkyspotError
from skyspot.formats.writing import check_output
from skyspot.geometry import Detections

DISTRICTS = gpd.GeoDataFrame({"name": ["north"]}, geometry=[shapely.box(14, 36, 16, 37)], crs=4326)


def query(path, sql):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(sql).fetchall()


def layer_names(path):
    return pyogrio.list_layers(path)[:, 0].tolist()


def test_detections_come_first_with_a_style_by_class(tmp_path):
    out = write(tmp_path / "a.gpkg", (placed(), TWO), classes=('<a "b">', "c&d\x01"))
    assert layer_names(out) == ["detections", "scenes", "layer_styles"]
    assert query(out, "PRAGMA integrity_check") == [("ok",)] and not query(out, "PRAGMA foreign_key_check")
    ((qml,),) = query(out, "SELECT styleQML FROM layer_styles WHERE f_table_name = 'detections' AND useAsDefault")
    renderer = ElementTree.fromstring(qml).find("renderer-v2")
    assert renderer.get("attr") == "class"
    assert [category.get("value") for category in renderer.iter("category")] == ['<a "b">', "c&d", ""]
    assert len({option.get("value") for option in renderer.iterfind(".//Option[@name='outline_color']")}) == 3


@pytest.mark.parametrize("count", [1, 25, 26, 1000, 1400, 3000])
def test_the_spatial_index_is_sound_and_follows_edits(tmp_path, count):
    corners = np.random.default_rng(count).uniform(0, 990, (count, 2))
    objects = Detections(np.hstack([corners, corners + 9]))
    out = write(tmp_path / "a.gpkg", (placed(), objects), (placed("b.tif", x=EAST + 200), objects))
    layer = gpd.read_file(out, layer=0)
    layer[:1].to_file(out, layer="detections", mode="a")
    query(out, "DELETE FROM detections WHERE fid % 3 = 2")

    assert query(out, "SELECT rtreecheck('rtree_detections_geom')") == [("ok",)]
    assert query(out, "SELECT id FROM rtree_detections_geom ORDER BY id") == query(out, "SELECT fid FROM detections")
    layer = gpd.read_file(out, layer=0, fid_as_index=True)
    window = layer.geometry[1].buffer(80).envelope
    found = gpd.read_file(out, layer=0, bbox=window.bounds, fid_as_index=True)
    assert sorted(found.index) == sorted(layer.index[layer.intersects(window)])

    for remainder in (1, 0):
        query(out, f"DELETE FROM detections WHERE fid % 3 = {remainder}")
        assert query(out, "SELECT rtreecheck('rtree_detections_geom')") == [("ok",)]
    assert not query(out, "SELECT id FROM rtree_detections_geom")


def test_the_extent_is_recorded(tmp_path):
    out = write(tmp_path / "a.gpkg", (placed(), TWO[:1]), (placed("b.tif"), TWO[1:]))
    assert pyogrio.read_info(out, layer=0)["total_bounds"] == (EAST + 5, NORTH - 115, EAST + 55, NORTH - 10)


def test_other_layers_and_styles_survive(tmp_path):
    out = tmp_path / "project.gpkg"
    profile = {"width": 8, "height": 8, "count": 1, "dtype": "uint8", "transform": placed().georeference.transform}
    with rasterio.open(out, "w", driver="GPKG", crs=UTM, **profile) as raster:
        raster.write(np.full((1, 8, 8), 7, np.uint8))
    DISTRICTS.to_file(out, layer="districts")
    write(out, (placed(), TWO))
    query(
        out,
        "INSERT INTO layer_styles (f_table_name, styleName, useAsDefault) "
        "VALUES ('districts', 'mine', 1), ('detections', 'mine', 1)",
    )

    check_output(out, overwrite=True)
    write(out, (placed("b.tif", "EPSG:32634"), TWO[:1]))

    assert layer_names(out) == ["detections", "scenes", "districts", "layer_styles"]
    assert gpd.read_file(out, layer="districts").equals(DISTRICTS)
    for name in ("detections", "scenes"):
        layer = gpd.read_file(out, layer=name)
        assert layer["image"].tolist() == ["b.tif"] and layer.crs.to_epsg() == 32634
    assert sorted(query(out, "SELECT f_table_name, styleName, useAsDefault FROM layer_styles")) == [
        ("detections", "mine", 1),
        ("detections", "skyspot", 0),
        ("districts", "mine", 1),
        ("scenes", "skyspot", 1),
    ]
    with rasterio.open(out) as raster:
        assert (raster.read(1) == 7).all()


def test_a_layer_corrected_by_hand_is_refused_and_replaced_only_when_asked(tmp_path):
    out = write(tmp_path / "a.gpkg", (placed(), TWO))
    gpd.read_file(out, layer=0)[:1].to_file(out, layer="detections", GEOMETRY_NAME="shape")
    with pytest.raises(SkyspotError, match="already exists"):
        check_output(out, overwrite=False)
    assert len(gpd.read_file(out, layer="detections")) == 1
    assert len(gpd.read_file(write(out, (placed(), TWO)), layer=0)) == 2
    assert not query(out, "SELECT name FROM sqlite_master WHERE name LIKE '%shape%'")


def test_a_layer_takes_more_scenes_without_a_column_that_was_deleted(tmp_path):
    out = write(tmp_path / "a.gpkg", (placed(), TWO))
    query(out, "ALTER TABLE detections DROP COLUMN length_m")
    layer = gpd.read_file(write(out, (placed("b.tif"), TWO), extend=True), layer=0)
    assert "length_m" not in layer and layer["width_m"][2] == layer["width_m"][0]
    query(out, "ALTER TABLE detections RENAME COLUMN class TO kind")
    with pytest.raises(SkyspotError, match="with class"):
        write(out, (placed("c.tif"), TWO), extend=True)


def test_a_users_own_layer_named_scenes_is_safe(tmp_path):
    DISTRICTS.to_file(tmp_path / "a.gpkg", layer="Scenes")
    with pytest.raises(SkyspotError, match="a layer of your own"):
        check_output(tmp_path / "a.gpkg", overwrite=True)


def test_a_file_that_is_open_for_editing_is_refused(tmp_path):
    out = write(tmp_path / "a.gpkg", (placed(), TWO))
    with closing(sqlite3.connect(out)) as editor:
        editor.executescript("PRAGMA journal_mode = WAL; DELETE FROM detections")
        with pytest.raises(SkyspotError, match="open in another program"):
            check_output(out, overwrite=True)
    assert len(gpd.read_file(write(out, (placed(), TWO)), layer=0)) == 2


def test_damaged_files(tmp_path):
    out = write(tmp_path / "a.gpkg", (placed(), TWO))
    out.write_bytes(out.read_bytes()[:5000])
    with pytest.raises(SkyspotError, match="not a sound GeoPackage"):
        check_output(out, overwrite=True)
    out.write_text("not a database")
    assert gpd.read_file(write(out, (placed(), TWO)), layer=0)["class"].tolist() == list(CLASSES[:2])


@pytest.mark.parametrize("crs", ["+proj=laea +lat_0=50 +lon_0=7 +datum=WGS84", "EPSG:8857", "EPSG:32633+5773"])
def test_unusual_crss(tmp_path, crs):
    layer = gpd.read_file(write(tmp_path / "a.gpkg", (placed(crs=crs), TWO)), layer=0)
    assert layer.crs.equals(CRS(crs).to_2d())
