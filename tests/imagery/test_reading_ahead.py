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


def test_threads_use_a_file_at_once_under_its_openers_options_and_all_is_closed(tmp_path):
    path, together = write_raster(tmp_path / "a.tif", texture(64, 64)), threading.Barrier(3, timeout=10)

    def meet(dataset):
        together.wait()
        return dataset, get_gdal_config("GDAL_HTTP_MAX_RETRY")

    cache_before = get_gdal_config("GDAL_CACHEMAX")
    with rasterio.Env(GDAL_HTTP_MAX_RETRY="7"):
        file = GdalFile(str(path), "a.tif")
    with ThreadPoolExecutor(3) as pool:
        datasets, retries = zip(*pool.map(file.use, [meet] * 3), strict=True)
    file.close()
    assert retries == (7, 7, 7)
    assert len(set(map(id, datasets))) == 3 and all(dataset.closed for dataset in datasets)
    assert get_gdal_config("GDAL_CACHEMAX") == cache_before
