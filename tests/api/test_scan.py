"""`skyspot.scan`, with any function for a detector."""

import threading
import tracemalloc

import numpy as np
import pytest
import rasterio
from blobs import find_blobs, in_order, paint, scattered
from rasters import UTM, north_up, texture, write_raster

import skyspot
from skyspot import Detections, SkyspotError


class Counting:
    def __init__(self):
        self.calls = 0

    def __call__(self, pixels):
        self.calls += 1
        return find_blobs(pixels)


def test_predict_gets_the_stored_values_on_the_callers_thread(tmp_path):
    pixels, tiles = texture(300, 100, bands=5, dtype="uint16", high=9000), []

    def predict(tile):
        assert threading.current_thread() is threading.main_thread()
        tiles.append(tile)
        return Detections()

    assert len(skyspot.scan(write_raster(tmp_path / "a.tif", pixels), predict, tile_px=200, overlap_px=50)) == 0
    np.testing.assert_array_equal(tiles, [pixels[:, :200], pixels[:, 100:]])
    assert tiles[0].dtype == np.uint16


def test_a_thousand_objects_in_one_tile():
    low = np.mgrid[:40, :25].reshape(2, -1).T * 12
    assert len(skyspot.scan(paint(512, 512, np.hstack([low, low + 8])), find_blobs, tile_px=512)) == 1000


def test_an_object_larger_than_a_tile():
    found = skyspot.scan(paint(1200, 1200, [[250, 300, 950, 1000]]), find_blobs, tile_px=512, overlap_px=128)
    assert found.boxes.tolist() == [[250, 300, 950, 1000]]


def test_strips_and_tiles_give_equal_boxes(tmp_path):
    boxes = scattered(900, 700)
    for tiled in (True, False):
        path = write_raster(tmp_path / f"{tiled}.tif", paint(900, 700, boxes), tiled=tiled)
        assert in_order(skyspot.scan(path, find_blobs, tile_px=200).boxes) == in_order(boxes)


@pytest.mark.parametrize("layout", [{"tiled": True, "blockxsize": 1024, "blockysize": 1024}, {"blockysize": 16}])
def test_a_huge_sparse_scene_is_read_only_where_it_holds_data(tmp_path, layout):
    path, predict = tmp_path / "sparse.tif", Counting()
    size = {"width": 100_000, "height": 100_000, "count": 1, "dtype": "uint8", "nodata": 0, "compress": "zstd"}
    with rasterio.open(path, "w", crs=UTM, transform=north_up(), sparse_ok=True, **size, **layout) as file:
        file.write(paint(100, 100, [[20, 30, 60, 70]])[..., 0], 1, window=((70_000, 70_100), (50_000, 50_100)))
    tracemalloc.start()
    found = skyspot.scan(path, predict, tile_px=1024, overlap_px=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.boxes.tolist() == [[50_020, 70_030, 50_060, 70_070]]
    assert predict.calls <= 4
    assert peak < 400e6
    assert found.scanned_area.area == pytest.approx(100 * 100, rel=0.2)


@pytest.mark.parametrize("form", ["zero", "-9999", "nan", "mask"])
def test_nothing_is_reported_on_nodata_and_the_border_object_stays(tmp_path, form):
    pixels = paint(600, 200, []).astype(np.uint8 if form in ("zero", "mask") else np.float32)
    nodata = {"zero": 0, "-9999": -9999, "nan": np.nan, "mask": None}[form]
    pixels[:, 150:] = 7 if nodata is None else nodata
    mask = np.broadcast_to(np.arange(600) < 150, (200, 600)) if nodata is None else None
    calls = []

    def predict(tile):
        calls.append(tile.shape)
        return Detections([[20, 20, 40, 40], [140, 100, 164, 120], [170, 50, 190, 70]])

    path = write_raster(tmp_path / "half.tif", pixels, nodata=nodata, mask=mask)
    found = skyspot.scan(path, predict, tile_px=200, overlap_px=20)
    assert len(calls) == 1
    assert in_order(found.boxes) == [[20, 20, 40, 40], [140, 100, 164, 120]]
    assert found.scanned_area.bounds == pytest.approx((0, 0, 150, 200), abs=4)


def test_a_diagonal_strip_skips_the_empty_windows(tmp_path):
    pixels, predict = paint(1000, 1000, [[490, 490, 510, 510]]), Counting()
    x, y = np.mgrid[:1000, :1000]
    pixels[abs(x - y) > 50] = 0
    found = skyspot.scan(write_raster(tmp_path / "strip.tif", pixels, nodata=0), predict, tile_px=100, overlap_px=10)
    assert found.boxes.tolist() == [[490, 490, 510, 510]]
    assert predict.calls == 31  # of 121
    assert found.scanned_area.area == pytest.approx(np.count_nonzero(pixels[..., 0]), rel=0.05)


def test_classes_and_a_threshold():
    pixels = paint(100, 100, [[10, 10, 20, 20], [50, 50, 60, 60]], [250, 160])
    assert skyspot.scan(pixels, find_blobs).counts == {"0": 2}
    assert skyspot.scan(pixels, find_blobs, classes=["ship"], min_score=0.9).counts == {"ship": 1}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (None, "returned a NoneType"),
        (Detections([[0, 0, np.nan, 5]]), "not finite"),
        (Detections([[30, 30, 10, 10]]), "x, y, width, height"),
        (Detections([[0, 0, 5, 5]], labels=[1]), "label 1"),
    ],
)
def test_a_faulty_answer_is_refused(answer, words):
    with pytest.raises(SkyspotError, match=words):
        skyspot.scan(paint(64, 64, []), lambda tile: answer, classes=["ship"])


@pytest.mark.parametrize(("tile_px", "overlap_px"), [(0, 0), (64, 64), (64, -1)])
def test_an_impossible_grid_is_refused(tile_px, overlap_px):
    with pytest.raises(SkyspotError, match="px"):
        skyspot.scan(paint(64, 64, []), find_blobs, tile_px=tile_px, overlap_px=overlap_px)
