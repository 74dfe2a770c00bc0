import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from rasterio.env import get_gdal_config
from rasters import texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.imagery import open_scene, tile_grid
from skyspot.imagery.gdal_file import GdalFile

TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "deflate"}
ROWS = tile_grid(320, 256, 48, 8).rows()


@pytest.mark.parametrize("layout", [TILED, {}], ids=["tiled", "striped"])
def test_rows_that_threads_read_ahead_come_whole_and_in_order(tmp_path, layout):
    pixels, rows = texture(320, 256), [ROWS[0], [], ROWS[2][3:4], *ROWS[3:], []]
    with open_scene(write_raster(tmp_path / "a.tif", pixels, **layout)) as scene:
        read = [list(tiles) for tiles in scene.read_rows(iter(rows), threads=4)]
        assert [[tile.window for tile in tiles] for tiles in read] == rows
        for tile in (tile for tiles in read for tile in tiles):
            np.testing.assert_array_equal(tile.pixels, pixels[tile.window.slices_in(scene.extent)])


def test_a_readers_error_reaches_the_caller(tmp_path):
    path = write_raster(tmp_path / "a.tif", texture(320, 256), **TILED)
    path.write_bytes(path.read_bytes()[:-20_000])
    with open_scene(path) as scene, pytest.raises(SkyspotError, match="could not be read"):
        [list(tiles) for tiles in scene.read_rows(ROWS, threads=4)]


def test_readers_work_under_the_callers_gdal_options(tmp_path, monkeypatch):
    with open_scene(write_raster(tmp_path / "a.tif", texture(320, 256), **TILED)) as scene:
        monkeypatch.setattr(scene, "read", lambda _: scene._file.use(lambda _: get_gdal_config("GDAL_HTTP_MAX_RETRY")))
        with rasterio.Env(GDAL_HTTP_MAX_RETRY="7"):
            assert {seen for row in scene.read_rows(ROWS, threads=4) for seen in row} == {7}


def test_threads_use_a_file_at_once_and_closing_it_meanwhile_leaves_nothing_open(tmp_path):
    file = GdalFile(str(write_raster(tmp_path / "a.tif", texture(64, 64))), "a.tif")
    together, cache_before = threading.Barrier(3, file.close, timeout=10), get_gdal_config("GDAL_CACHEMAX")

    def meet(dataset):
        together.wait()
        assert not dataset.closed
        return dataset

    with ThreadPoolExecutor(3) as pool:
        datasets = list(pool.map(file.use, [meet] * 3))
    assert len(set(map(id, datasets))) == 3 and all(dataset.closed for dataset in datasets)
    assert get_gdal_config("GDAL_CACHEMAX") == cache_before
