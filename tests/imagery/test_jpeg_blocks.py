import cv2
import numpy as np
import pytest
import rasterio
from rasters import texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.imagery import Window, open_scene

PIXELS = cv2.resize(texture(8, 6), (300, 205), interpolation=cv2.INTER_CUBIC)
JPEG = {"compress": "jpeg", "photometric": "ycbcr"}
TILED = {"tiled": True, "blockxsize": 64, "blockysize": 32}


def assert_as_gdal_reads(pixels, path, window, bands=(1, 2, 3)):
    with rasterio.open(path) as dataset:
        expected = dataset.read(bands).transpose(1, 2, 0)[window.slices_in(Window(0, 0, *dataset.shape[::-1]))]
    assert np.abs(pixels.astype(int) - expected).mean() < 1  # decoders differ in how they interpolate colour


@pytest.mark.parametrize("layout", [TILED, {}, TILED | {"jpegtablesmode": 0}, TILED | {"jpegtablesmode": 3}])
def test_any_window_is_decoded_without_gdal_and_agrees_with_it(tmp_path, monkeypatch, layout):
    path = write_raster(tmp_path / "scene.tif", PIXELS, **JPEG, **layout)
    monkeypatch.delattr("skyspot.imagery.gdal_bands._interleaved")
    with open_scene(path) as scene:
        whole = scene.read().pixels
        assert_as_gdal_reads(whole, path, scene.extent)
        for window in (Window(63, 31, 2, 2), Window(64, 32, 64, 32), Window(170, 99, 130, 106)):
            np.testing.assert_array_equal(scene.read(window).pixels, whole[window.slices_in(scene.extent)])


@pytest.mark.parametrize(("photometric", "bands"), [("rgb", [1, 2, 3]), ("ycbcr", [3, 2, 1]), ("ycbcr", [2])])
def test_other_colour_spaces_and_choices_of_bands_keep_their_meaning(tmp_path, photometric, bands):
    path = write_raster(tmp_path / "scene.tif", PIXELS, compress="jpeg", photometric=photometric, **TILED)
    with open_scene(path, bands=bands) as scene:
        assert_as_gdal_reads(scene.read().pixels, path, scene.extent, bands)


def test_a_mask_and_unwritten_blocks_are_still_invalid(tmp_path):
    valid = np.ones(PIXELS.shape[:2], bool)
    valid[:64, :128] = False
    masked = write_raster(tmp_path / "masked.tif", PIXELS, mask=valid, **JPEG, **TILED)
    sparse = write_raster(tmp_path / "sparse.tif", PIXELS * valid[..., None], nodata=0, sparse_ok=True, **JPEG, **TILED)
    for path in (masked, sparse):
        with open_scene(path) as scene:
            np.testing.assert_array_equal(scene.read().valid, valid)


def test_a_file_cut_short_is_an_error(tmp_path):
    path = write_raster(tmp_path / "scene.tif", PIXELS, **JPEG, **TILED)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(SkyspotError, match=r"scene\.tif could not be read"), open_scene(path) as scene:
        scene.read()
