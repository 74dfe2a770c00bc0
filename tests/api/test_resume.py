import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyogrio
import pytest
import shapely
from blobs import blob_detector, paint, scattered
from flaky_server import flaky_server
from geopandas import GeoSeries
from rasters import UTM, north_up, write_raster

from skyspot import SkyspotError
from skyspot.files import DRAFT_PREFIX
from skyspot.formats.writing import open_writer
from skyspot.imagery import gdal_file
from skyspot.inference.journal import open_journal

TILE_PX = 128
SLOW_SCAN = f"""
import sys, time
from pathlib import Path
from blobs import blob_detector
folder = Path(sys.argv[1])
def progress(description, fraction):
    print(description, flush=True)
    time.sleep(0.002)
blob_detector(folder).detect_to(folder / "in", folder / "found.gpkg", tile_px={TILE_PX}, resume=True, progress=progress)
"""


@pytest.fixture
def detector(tmp_path):
    return blob_detector(tmp_path)


def add_scene(path, seed=0, height=600):
    boxes = [*scattered(200, height, seed), (220, 30, 260, height - 30)]  # the last is in every row of tiles
    return write_raster(path, paint(300, height, boxes), transform=north_up(west=500_000 + 1000 * seed))


def layer(path, name=0):
    return pyogrio.read_dataframe(path, layer=name).to_wkb().to_dict("list")


def stop_halfway(detector, sources, out, **options):
    def progress(description, fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        detector.detect_to(sources, out, tile_px=TILE_PX, progress=progress, **options)


def correct_by_hand(out):
    with closing(sqlite3.connect(out)) as database, database:
        database.execute(f'DELETE FROM "{pyogrio.list_layers(out)[0][0]}" WHERE rowid <= 3')


def test_a_scan_killed_at_random_moments_ends_as_an_unbroken_one(detector, tmp_path):
    for seed in range(3):
        add_scene(tmp_path / f"in/{seed}.tif", seed, height=1500)
    detector.detect_to(tmp_path / "in", tmp_path / "unbroken.gpkg", tile_px=TILE_PX)
    rng, out = np.random.default_rng(0), tmp_path / "found.gpkg"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}

    for rows in (*rng.integers(1, 10, 4), None):  # the last time, while it writes
        with subprocess.Popen(
            [sys.executable, "-c", SLOW_SCAN, tmp_path], stdout=subprocess.PIPE, env=environment
        ) as scan:
            for number, line in enumerate(scan.stdout, 1):
                if number == rows or line.startswith(b"Writing"):
                    break
            time.sleep(rng.uniform(0, 0.01))
            scan.kill()
    detector.detect_to(tmp_path / "in", out, tile_px=TILE_PX, resume=True)

    assert layer(out) == layer(tmp_path / "unbroken.gpkg")
    assert layer(out, "scenes") == layer(tmp_path / "unbroken.gpkg", "scenes")
    assert not list(tmp_path.glob(".found*"))


def test_the_draft_of_a_killed_write_is_removed_and_another_outputs_is_not(detector, tmp_path):
    add_scene(tmp_path / "in/a.tif")
    dying = "import os, skyspot.formats.layers.qgis_style as style; style.by_class = lambda _: os._exit(9)"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", dying + SLOW_SCAN, tmp_path], env=environment).returncode == 9
    assert list(tmp_path.glob(f"{DRAFT_PREFIX}*/found.gpkg"))

    with open_writer(tmp_path / "found.csv", classes=["ship"]):
        detector.detect_to(tmp_path / "in", tmp_path / "found.gpkg", tile_px=TILE_PX, resume=True)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["found.csv", "found.gpkg", "in", "model.onnx"]


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("suffix", [".csv", ".geojson"])
def test_added_scenes_appear_once_after_a_stop_between_the_two_files(detector, tmp_path, monkeypatch, suffix, replaced):
    out, unbroken = tmp_path / f"found{suffix}", tmp_path / f"unbroken{suffix}"
    scenes = [add_scene(tmp_path / f"in/{seed}.tif", seed) for seed in range(2)]
    detector.detect_to(scenes, unbroken)
    detector.detect_to(scenes[0], out)
    rename = Path.replace

    def stop_at_the_objects(draft, target):
        if target != out or replaced:
            rename(draft, target)
        if target == out:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", stop_at_the_objects)
        detector.detect_to(scenes, out, resume=True)
    detector.detect_to(scenes, out, resume=True)

    assert pyogrio.read_dataframe(out).equals(pyogrio.read_dataframe(unbroken))
    assert Path(f"{out}.scenes.csv").read_text() == Path(f"{unbroken}.scenes.csv").read_text()


def test_an_area_is_known_by_its_polygons_and_may_be_a_named_layer(detector, tmp_path):
    scene, out, project = add_scene(tmp_path / "a.tif"), tmp_path / "found.csv", tmp_path / "project.gpkg"
    options = {"aoi": f"{project}:port", "resume": True}

    def draw(name, east):
        GeoSeries([shapely.box(500_000, 4_999_000, east, 5_000_000)], crs=UTM).to_file(project, layer=name)

    draw("town", 500_150)
    draw("port", 500_050)
    assert detector.detect_to(scene, out, **options).counts["ship"] == 24
    draw("town", 500_100)
    assert detector.detect_to(scene, out, **options).skipped == ("a.tif",)
    draw("port", 500_100)
    with pytest.raises(SkyspotError, match="--aoi"):
        detector.detect_to(scene, out, **options)
    with pytest.raises(SkyspotError, match="would replace the input"):
        detector.detect_to(scene, project, overwrite=True, **options)


def test_another_date_of_a_remote_tile_is_not_taken_for_the_one_scanned(detector, tmp_path):
    out, urls = tmp_path / "found.csv", [f"/vsizip/{tmp_path}/{month}.zip/a.tif" for month in ("may", "june")]
    for month, boxes in (("may", []), ("june", [(10, 10, 30, 30)])):
        with ZipFile(tmp_path / f"{month}.zip", "w") as archive:
            archive.write(write_raster(tmp_path / "a.tif", paint(100, 100, boxes)), "a.tif")
    detector.detect_to(urls[0], out)
    with pytest.raises(SkyspotError, match="list the earlier scenes too"):
        detector.detect_to(urls[1], out, resume=True)
    report = detector.detect_to(urls, out, resume=True)
    assert (report.skipped, report.counts["ship"]) == (("may.zip/a.tif",), 1)


def test_another_array_of_the_same_size_is_another_scene(detector, tmp_path):
    options = {"out": tmp_path / "found.csv", "min_score": np.float32(0.3), "tile_px": np.int64(128), "resume": True}
    detector.detect_to(paint(100, 100, []), **options)
    assert detector.detect_to(paint(100, 100, []), **options).skipped == ("image",)
    with pytest.raises(SkyspotError, match="other pixels"):
        detector.detect_to(paint(100, 100, [(10, 10, 30, 30)]), **options)


def test_finished_rows_are_not_scanned_again(detector, tmp_path):
    scene, out = add_scene(tmp_path / "a.tif"), tmp_path / "found.gpkg"
    stop_halfway(detector, scene, out)
    assert not out.exists()
    again, unbroken = blob_detector(tmp_path), blob_detector(tmp_path)
    again.detect_to(scene, out, tile_px=TILE_PX, resume=True)
    unbroken.detect_to(scene, tmp_path / "unbroken.gpkg", tile_px=TILE_PX)
    assert len(again.finder.runtime.shapes) < len(unbroken.finder.runtime.shapes) / 2
    assert layer(out) == layer(tmp_path / "unbroken.gpkg")


def test_an_unfinished_scan_is_not_thrown_away_unasked(detector, tmp_path):
    scene, out = add_scene(tmp_path / "a.tif"), tmp_path / "found.gpkg"
    stop_halfway(detector, scene, out)
    with pytest.raises(SkyspotError, match="unfinished scan"):
        detector.detect_to(scene, out)
    assert detector.detect_to(scene, out, overwrite=True).counts["ship"] == 49


@pytest.mark.parametrize("finished", [False, True])
def test_another_model_or_other_settings_are_refused(detector, tmp_path, finished):
    scene, out = add_scene(tmp_path / "a.tif"), tmp_path / "found.gpkg"
    if finished:
        detector.detect_to(scene, out, tile_px=TILE_PX)
    else:
        stop_halfway(detector, scene, out)
    for change, words in [
        ({"min_score": 0.2}, "--min-score was 0.7"),
        ({"tile_px": 256}, "--tile was 128"),
        ({"overlap_px": 20}, "--overlap was not given"),
        ({"bands": [3, 2, 1]}, "--bands"),
    ]:
        with pytest.raises(SkyspotError, match=words):
            detector.detect_to(scene, out, resume=True, **{"tile_px": TILE_PX} | change)
    with pytest.raises(SkyspotError, match="the model"):
        blob_detector(tmp_path, b"retrained").detect_to(scene, out, tile_px=TILE_PX, resume=True)
    detector.detect_to(scene, out, tile_px=TILE_PX, resume=True)
    assert len(layer(out)["image"]) == 49


def test_a_scene_that_changed_midway_starts_again(detector, tmp_path):
    scene, out = add_scene(tmp_path / "a.tif"), tmp_path / "found.gpkg"
    stop_halfway(detector, scene, out)
    write_raster(scene, paint(300, 600, []))
    assert detector.detect_to(scene, out, tile_px=TILE_PX, resume=True).counts["ship"] == 0


def test_failed_and_new_scenes_are_added_and_corrections_survive(detector, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "found.gpkg"
    add_scene(folder / "a.tif")
    (folder / "b.tif").write_text("half copied")
    assert len(detector.detect_to(folder, out).failed) == 1
    correct_by_hand(out)
    add_scene(folder / "b.tif", 1)
    add_scene(folder / "c.tif", 2)

    report = detector.detect_to(folder, out, resume=True)

    assert report.skipped == ("a.tif",)
    assert len(detector.finder.runtime.shapes) == 3
    assert layer(out)["image"] == ["a.tif"] * 46 + ["b.tif"] * 49 + ["c.tif"] * 49
    assert layer(out, "scenes")["status"] == ["scanned"] * 3


@pytest.mark.parametrize("name", ["found.gpkg", "found.csv", "found.fgb"])
def test_a_complete_output_is_left_as_it_is(detector, tmp_path, name):
    scene, out = add_scene(tmp_path / "a.tif"), tmp_path / name
    detector.detect_to(scene, out)
    before = out.read_bytes()
    assert detector.detect_to(scene, out, resume=True).scenes == ()
    assert out.read_bytes() == before


def test_a_scene_is_known_again_when_new_sources_change_its_name(detector, tmp_path):
    first, out = add_scene(tmp_path / "may/a.tif"), tmp_path / "found.csv"
    detector.detect_to(first, out)
    second = add_scene(tmp_path / "june/a.tif", 1)
    with pytest.raises(SkyspotError, match="other pixels"):
        detector.detect_to(second, out, resume=True)
    assert detector.detect_to([first, second], out, resume=True).skipped == ("may/a.tif",)


def test_a_stopped_overwrite_keeps_the_old_output_until_it_is_resumed(detector, tmp_path):
    scene, out = add_scene(tmp_path / "a.tif"), tmp_path / "found.gpkg"
    detector.detect_to(scene, out, min_score=1)
    stop_halfway(detector, scene, out, overwrite=True)
    assert layer(out)["image"] == []
    detector.detect_to(scene, out, tile_px=TILE_PX, resume=True)
    assert len(layer(out)["image"]) == 49


def test_leave_to_overwrite_does_not_cover_later_corrections(detector, tmp_path):
    scene, out = add_scene(tmp_path / "a.tif"), tmp_path / "found.gpkg"
    detector.detect_to(scene, out, tile_px=TILE_PX)
    stop_halfway(detector, scene, out, overwrite=True)
    correct_by_hand(out)
    detector.detect_to(scene, out, tile_px=TILE_PX, resume=True)
    assert len(layer(out)["image"]) == 46


def test_a_remote_scene_that_fails_midway_goes_on_later_under_a_new_signature(detector, tmp_path, monkeypatch):
    for name in [name for name in os.environ if "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(gdal_file, "RETRY_WAITS_S", ())
    monkeypatch.setattr("skyspot.api.batch.WORTH_RESUMING_S", 0)
    scene, out = add_scene(tmp_path / "a.tif", height=3000), tmp_path / "out/found.csv"
    with flaky_server(tmp_path) as server:
        server.serve(scene.read_bytes())
        server.fail(403, from_byte=1_000_000)
        with pytest.raises(SkyspotError, match="--resume") as failure:
            detector.detect_to(f"{server.root}/a.tif?sig=FIRSTSECRET", out, tile_px=TILE_PX)
        kept = b"".join(file.read_bytes() for file in out.parent.iterdir())
        assert not out.exists()
        server.fail(None)
        report = detector.detect_to(f"{server.root}/a.tif?sig=NEXTSECRET", out, tile_px=TILE_PX, resume=True)
    assert report.counts["ship"] == 241
    assert "SECRET" not in str(failure.value)
    assert b"SECRET" not in kept + b"".join(file.read_bytes() for file in out.parent.iterdir())


def test_a_file_that_no_scan_wrote_is_not_resumed(detector, tmp_path):
    out = tmp_path / "notes.csv"
    out.write_text("mine")
    with pytest.raises(SkyspotError, match="no table of scenes"):
        detector.detect_to(add_scene(tmp_path / "a.tif"), out, resume=True)
    assert out.read_text() == "mine"


def test_two_scans_cannot_write_one_output(detector, tmp_path):
    out = tmp_path / "found.csv"
    with open_journal(out), pytest.raises(SkyspotError, match="another scan"):
        detector.detect_to(add_scene(tmp_path / "a.tif"), out)


@pytest.mark.parametrize("room_bytes", [1000, 40_000, 100_000])
def test_a_full_disk_is_a_clear_error_and_leaves_the_earlier_output(detector, tmp_path, room_bytes):
    resource = pytest.importorskip("resource")
    scene, out = add_scene(tmp_path / "a.tif", height=3000), tmp_path / "out/found.gpkg"
    detector.detect_to(scene, out)
    before, limits = out.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, limits[1]))
    try:
        with pytest.raises(SkyspotError, match="free space"):
            detector.detect_to(scene, out, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert out.read_bytes() == before
    assert list(out.parent.iterdir()) == [out]
