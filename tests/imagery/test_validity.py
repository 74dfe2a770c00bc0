import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from rasters import UTM, north_up, texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.imagery import InputProfile, View, Window, fit_input, open_scene, tile_grid, valid_area

COLOUR = InputProfile(("red", "green", "blue"), "uint8", (0,) * 3, (255,) * 3)


def half_empty(path, form):
    """Empty left of x = 48, flat to the right, with a bright object on the border."""
    dtype, fill = {"-9999": ("int16", -9999), "nan": ("float32", np.nan), "lowest": ("float32", -3.4028235e38)}.get(
        form, ("uint8", 0)
    )
    pixels = np.full((64, 96, 3), 100, dtype)
    pixels[20:30, 48:58] = 200
    valid = np.tile(np.arange(96) >= 48, (64, 1))
    if form == "mask":
        return write_raster(path, pixels, mask=valid)
    if form == "alpha":
        return write_raster(path, np.dstack([pixels, valid * np.uint8(255)]))
    pixels[~valid] = fill
    return write_raster(path, pixels, nodata=None if form == "nan" else float(pixels[0, 0, 0]))


@pytest.mark.parametrize("form", ["0", "-9999", "nan", "lowest", "mask", "alpha"])
@pytest.mark.parametrize("scale", [1, 0.6, 0.3, 1.7])
def test_the_empty_half_is_invalid_and_never_bleeds_into_the_border_object(tmp_path, form, scale):
    with open_scene(half_empty(tmp_path / "a.tif", form)) as scene:
        profile = InputProfile(scene.band_names, scene.dtype.name, (0,) * 3, (255,) * 3, scale)
        tile = View(scene, profile).read()
        assert valid_area(scene.read()).equals(shapely.box(48, 0, 96, 64))
    assert abs(tile.valid.mean() - 0.5) < 0.02
    assert not tile.pixels[~tile.valid].any()
    assert tile.pixels[tile.valid].min() >= 98.5
    middle = int(25 * scale)
    assert tile.pixels[middle][tile.valid[middle]][0] == pytest.approx(200, abs=1.5)


def test_bright_pixels_that_reach_nodata_in_one_band_stay_valid(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.array([[[255, 250, 240], [255, 255, 255]]], np.uint8), nodata=255)
    for bands in (None, [1]):
        with open_scene(path, bands=bands) as scene:
            assert scene.read().valid.tolist() == [[True, False]]


def test_a_fill_value_in_one_band_spoils_the_pixel(tmp_path):
    with open_scene(
        write_raster(tmp_path / "a.tif", np.array([[[5, -9999], [5, 6]]], np.int16), nodata=-9999)
    ) as scene:
        assert scene.read().valid.tolist() == [[False, True]]


@pytest.mark.parametrize(("background", "objects"), [(40, 220), (0, 220), (0, 0)])
def test_near_infrared_is_not_taken_for_alpha(tmp_path, background, objects):
    pixels = texture(64, 64, 4)
    pixels[..., 3] = background
    pixels[10:20, 10:20, 3] = objects
    path = write_raster(tmp_path / "a.tif", pixels)
    with rasterio.open(path) as dataset:
        assert dataset.colorinterp[3].name == "alpha"
    for source in (path, pixels):
        with open_scene(source) as scene:
            tile = View(scene, fit_input([scene])).read()
        assert tile.valid is None
        np.testing.assert_array_equal(tile.pixels, pixels)


def test_alpha_is_validity_by_every_route_unless_asked_for_as_a_band(tmp_path):
    pixels = texture(20, 20, 4)
    pixels[..., 3] = 255
    pixels[:5, :, 3] = 0
    Image.fromarray(pixels).save(tmp_path / "a.png")
    for source in (pixels, Image.fromarray(pixels), tmp_path / "a.png", write_raster(tmp_path / "a.tif", pixels)):
        with open_scene(source) as scene, open_scene(source, bands=[1, 2, 3, 4]) as as_data:
            assert scene.band_names == COLOUR.band_names
            np.testing.assert_array_equal(scene.read().valid, pixels[..., 3] > 0)
            np.testing.assert_array_equal(as_data.read().pixels, pixels)
            assert as_data.read().valid is None


def test_a_masked_array_keeps_its_mask():
    with open_scene(np.ma.masked_equal(np.array([[0, 5], [6, 7]], np.uint8), 0)) as scene:
        assert scene.read().valid.tolist() == [[False, True], [True, True]]


def test_a_diagonal_strip_leaves_its_empty_windows_out_of_statistics(tmp_path):
    y, x = np.ogrid[:2200, :2200]
    strip = abs(x - y) < 113
    pixels = np.where(strip, 1000 + (x * 7 + y) % 1000, 0).astype(np.uint16)
    with open_scene(write_raster(tmp_path / "a.tif", pixels, nodata=0, tiled=True, sparse_ok=True)) as scene:
        profile = fit_input([scene])
        windows = [window for row in tile_grid(2200, 2200, 256, 32).rows() for window in row]
        skipped = [window for window in windows if scene.is_empty(window)]
        footprint = shapely.union_all([valid_area(scene.read(window)) for window in windows])
        assert footprint.equals(valid_area(scene.read()))
    assert (*profile.low, *profile.high) == pytest.approx((1000, 2000), abs=10)
    assert len(skipped) > len(windows) / 2
    assert not any(strip[window.slices_in(scene.extent)].any() for window in skipped)
    assert footprint.area == pytest.approx(strip.sum(), rel=0.04)


def write_sparse(path, side, **options):
    profile = {"width": side, "height": side, "count": 3, "dtype": "uint8", "crs": UTM, "transform": north_up()}
    with rasterio.open(path, "w", sparse_ok=True, compress="deflate", bigtiff="YES", **profile, **options) as dataset:
        dataset.write(np.full((20, 20), 200, np.uint8), 2, window=((5000, 5020), (7000, 7020)))
    return path


@pytest.mark.parametrize("layout", [{"tiled": True}, {"tiled": True, "interleave": "band"}, {"tiled": False}])
def test_a_huge_sparse_file_tells_its_empty_windows_without_being_read(tmp_path, layout):
    with open_scene(write_sparse(tmp_path / "a.tif", 100_000, **layout), bands=[1, 2, 3]) as scene:
        view = View(scene, InputProfile(COLOUR.band_names, "uint8", COLOUR.low, COLOUR.high, 0.6))
        rows = tile_grid(view.width, view.height, 1088, 96).rows()
        wanted = [window for row in rows[:8] for window in row if not view.is_empty(window)]
        assert {window.y for window in wanted} == {1984, 2976}
        (tile,) = view.read_row([Window(4100, 2900, 256, 256)])
        assert view.read(rows[-1][-1]).is_empty
    assert (tile.pixels[..., 1] > 100).sum() == 144


def test_a_file_cut_within_its_table_of_blocks_is_not_taken_for_sparse(tmp_path):
    path = write_sparse(tmp_path / "a.tif", 20_000, tiled=True)
    path.write_bytes(path.read_bytes()[:30_000])
    with pytest.raises(SkyspotError, match="could not be read"), open_scene(path) as scene:
        scene.read(Window(7000, 5000, 20, 20))


def test_one_tall_strip_is_not_taken_for_sparse(tmp_path):
    pixels = texture(20, 3000)
    with open_scene(write_raster(tmp_path / "a.tif", pixels, blockysize=3000, compress="deflate")) as scene:
        np.testing.assert_array_equal(scene.read(Window(0, 2500, 20, 20)).pixels, pixels[2500:2520])
