import dataclasses
import json
import logging
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from rasters import north_up, texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.imagery import InputProfile, SceneHeader, View, Window, fit_input, open_scene, raster, tile_grid
from skyspot.imagery.scene import WholeScene

RGB = ("red", "green", "blue")
COLOUR = InputProfile(RGB, "uint8", (0,) * 3, (255,) * 3)
AT_10_CM = dataclasses.replace(COLOUR, gsd_m=0.1, gsd_range_m=(0.08, 0.125))


@pytest.fixture
def notices(caplog):
    caplog.set_level(logging.INFO, "skyspot")
    return caplog


def levels(source, profile, **options):
    with open_scene(source, **options) as scene:
        return View(scene, profile).read().pixels


def faint(side=200, object_px=4):
    pixels = np.full((side, side), 1000, np.uint16)
    pixels[50 : 50 + object_px, 50 : 50 + object_px] = 1020
    return pixels


@pytest.mark.parametrize(("side", "object_px"), [(200, 4), (200, 40), (3000, 1)])
def test_faint_contrast_survives_and_the_scaling_is_used_again(side, object_px):
    fitted = fit_input([open_scene(faint(side, object_px))])
    assert (fitted.low, fitted.high) == ((1000,), (1020,))
    stored = InputProfile(**json.loads(json.dumps(dataclasses.asdict(fitted))))
    assert np.unique(levels(faint() + 10, stored)).tolist() == [127.5, 382.5]


def test_eight_bands_all_arrive_without_clipping():
    pixels = texture(60, 60, 8, "uint16", low=0, high=10_000)
    profile = fit_input([open_scene(pixels)])
    low, high = np.array(profile.low), np.array(profile.high)
    np.testing.assert_allclose(levels(pixels, profile) / 255 * (high - low) + low, pixels, atol=0.01)


def test_another_type_is_stretched_once_per_scene_and_saturates(notices):
    pixels = np.tile(np.linspace(2000, 6000, 400).astype(np.uint16)[:, None], (100, 1, 3))
    pixels[0, 0], pixels[0, 399] = 65535, 0
    view = View(open_scene(pixels), COLOUR)
    whole = view.read().pixels
    assert whole.dtype == np.uint8
    assert whole[0, [0, 399], 0].tolist() == [255, 0]
    np.testing.assert_allclose(whole[1, :, 0], np.linspace(0, 255, 400), atol=1)
    np.testing.assert_array_equal(view.read(Window(300, 10, 50, 50)).pixels, whole[10:60, 300:350])
    assert notices.text.count("stretched") == 1


def test_flat_and_empty_scenes_stretch_to_something_finite():
    assert np.unique(levels(faint(), COLOUR)).tolist() == [0, 255]
    assert not levels(np.full((9, 9), 1e30), COLOUR).any()
    assert View(open_scene(np.full((9, 9), np.nan)), COLOUR).read().is_empty


def test_bands_are_matched_by_name(tmp_path):
    pixels = texture(8, 8, 5)
    path = write_raster(tmp_path / "a.tif", pixels, descriptions=("Coastal", "Blue", "Green", "Red", "NIR"))
    np.testing.assert_array_equal(levels(path, COLOUR), pixels[..., [3, 2, 1]])
    np.testing.assert_array_equal(levels(path, COLOUR, bands=[2, 3, 4]), pixels[..., 1:4])


def test_bands_chosen_in_training_need_no_flag_later_but_fit_no_other_sensor():
    pixels = texture(20, 20, 5)
    profile = fit_input([open_scene(pixels, bands=[3, 2, 1])])
    np.testing.assert_array_equal(levels(pixels, profile), pixels[..., [2, 1, 0]])
    with pytest.raises(SkyspotError, match="--bands"):
        levels(texture(20, 20, 8), profile)


def test_grey_feeds_a_colour_model_but_not_the_reverse():
    grey = texture(8, 8, 1)
    np.testing.assert_array_equal(levels(grey, COLOUR), np.repeat(grey, 3, axis=2))
    with pytest.raises(SkyspotError, match="--bands 1"):
        levels(texture(8, 8), fit_input([open_scene(grey)]))


def test_a_missing_band_is_refused_naming_those_needed_and_found():
    profile = InputProfile((*RGB, "nir"), "uint8", (0,) * 4, (255,) * 4)
    with pytest.raises(
        SkyspotError, match=r"has 3 bands \(red, green, blue\).*needs 4 bands \(red, green, blue, nir\)"
    ):
        View(open_scene(texture(8, 8)), profile)


def test_other_named_bands_are_never_taken_for_colours(tmp_path):
    path = write_raster(tmp_path / "a.tif", texture(8, 8), descriptions=("NIR", "Red", "Green"))
    with pytest.raises(SkyspotError, match="--bands"):
        levels(path, COLOUR)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_set_that_mixes_grey_and_colour_is_colour(dtype):
    profile = fit_input(open_scene(texture(8, 8, bands, dtype)) for bands in (1, 1, 3))
    assert (profile.band_names, profile.dtype, len(profile.low)) == (RGB, dtype, 3)


def test_a_set_with_unrelated_bands_is_refused():
    with pytest.raises(SkyspotError, match=r"a has 3 bands.*b has 5 bands"):
        fit_input([open_scene(texture(8, 8), name="a"), open_scene(texture(8, 8, 5), name="b")])


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 0), ("uint16", 300)])
def test_fitting_decodes_few_of_many_scenes(dtype, most):
    decoded = []

    def decode():
        decoded.append(1)
        return texture(4, 4, 1, dtype), None

    fit_input(WholeScene(SceneHeader("a", 4, 4), np.dtype(dtype), ("gray",), decode) for _ in range(1000))
    assert len(decoded) <= most


@pytest.mark.parametrize(
    ("crs", "transform", "size"),
    [
        ("EPSG:32633", north_up(0.025), (30, 20)),
        ("EPSG:32633", north_up(0.3), (360, 240)),
        ("EPSG:2263", north_up(1, 1_000_000, 200_000), (366, 244)),
        ("EPSG:3857", north_up(0.1, 0, 8_399_738), (60, 40)),
        ("EPSG:4326", north_up(1e-6, 10, 60), (67, 89)),
    ],
)
def test_a_scene_outside_the_range_is_resampled_with_a_notice(tmp_path, notices, crs, transform, size):
    with open_scene(write_raster(tmp_path / "a.tif", texture(120, 80), crs=crs, transform=transform)) as scene:
        view = View(scene, AT_10_CM)
        assert view.read().pixels.shape == (size[1], size[0], 3)
    assert view.scale == (size[0] / 120, size[1] / 80)
    assert "resampled from" in notices.text


def test_only_training_resamples_inside_the_range():
    scenes = [open_scene(texture(100, 100), gsd_m=gsd_m) for gsd_m in (0.1, 0.12, 0.05)]
    profile = dataclasses.replace(fit_input(scenes), scale=0.5)
    assert profile.gsd_m == pytest.approx(0.1)
    assert (View(scenes[1], profile).width, View(scenes[1], profile, training=True).width) == (50, 60)


def test_enlarging_over_four_times_must_be_asked_for():
    assert View(open_scene(texture(8, 8), gsd_m=0.4), AT_10_CM).width == 32
    scene = open_scene(texture(8, 8), gsd_m=0.5)
    with pytest.raises(SkyspotError, match=r"5\.0 times.*--allow-enlarging"):
        View(scene, AT_10_CM)
    assert View(scene, AT_10_CM, allow_enlarging=True).width == 40


@given(
    scale=st.floats(0.07, 3),
    bands=st.sampled_from([1, 2, 3, 4, 8]),
    dtype=st.sampled_from(["uint8", "float32"]),
    corners=st.tuples(*[st.floats(0, 0.99)] * 4),
)
def test_a_window_equals_that_part_of_the_whole(scale, bands, dtype, corners):
    pixels = np.ma.array(texture(151, 97, bands, dtype))
    pixels[30:61, 40:83] = np.ma.masked
    scene = open_scene(pixels)
    view = View(scene, InputProfile(scene.band_names, dtype, (0,) * bands, (255,) * bands, scale))
    x1, x2 = sorted(int(share * view.width) for share in corners[:2])
    y1, y2 = sorted(int(share * view.height) for share in corners[2:])
    window = Window.from_bounds(x1, y1, x2 + 1, y2 + 1)
    part, whole = view.read(window), view.read().pixels[window.slices_in(view.extent)]
    assert part.pixels.flags.c_contiguous
    np.testing.assert_allclose(part.pixels, whole, atol=1 if dtype == "uint8" else 0.05)


@pytest.mark.parametrize("scale", [0.11, 0.25, 0.37, 0.6, 1.5])
@pytest.mark.parametrize("overviews", [(), (2, 4)])
def test_resampling_does_not_move_an_object(tmp_path, scale, overviews):
    y, x = np.ogrid[:403, :501]
    blob = 250 * np.exp(-((x + 0.5 - 390.3) ** 2 + (y + 0.5 - 310.8) ** 2) / 500)
    with open_scene(write_raster(tmp_path / "a.tif", blob.astype(np.float32), overviews=overviews)) as scene:
        view = View(scene, InputProfile(("gray",), "float32", (0,), (255,), scale))
        weights = view.read().pixels[..., 0]
    centre = [np.average(index + 0.5, weights=weights) for index in np.indices(weights.shape)[::-1]]
    np.testing.assert_allclose(np.divide(centre, view.scale), (390.3, 310.8), atol=0.1)


def test_overviews_are_used_with_their_mask(tmp_path):
    mask = np.tile(np.arange(256) >= 128, (256, 1))
    path = write_raster(tmp_path / "a.tif", np.full((256, 256, 3), 50, np.uint8), mask=mask, overviews=(2, 4))
    with rasterio.open(path, "r+") as dataset:  # The overviews keep the old value, which shows what was read.
        dataset.write(np.full((3, 256, 256), 200, np.uint8))
    with open_scene(path) as scene:
        small, large = (View(scene, dataclasses.replace(COLOUR, scale=scale)).read() for scale in (0.25, 0.6))
    assert (small.pixels.max(), large.pixels.max()) == (50, 200)
    np.testing.assert_array_equal(small.valid, mask[::4, ::4])


@pytest.mark.parametrize("scale", [1, 0.6, 0.3])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_strips_and_tiles_give_the_same_rows(tmp_path, monkeypatch, scale, dtype):
    monkeypatch.setattr(raster, "PIECE_PX", 50)
    monkeypatch.setattr(raster, "ROW_BYTES", 3 * 48 * 48 * 3)
    pixels = texture(400, 200, 3, dtype)
    pixels[40:150, 100:290] = 0
    tiles = []
    for layout in ({"blockysize": 4}, {"tiled": True, "blockxsize": 64, "blockysize": 64}):
        with open_scene(write_raster(tmp_path / "a.tif", pixels, nodata=0, **layout)) as scene:
            view = View(scene, dataclasses.replace(COLOUR, scale=scale))
            assert view.striped == ("tiled" not in layout)
            tiles.append(
                [tile for row in tile_grid(view.width, view.height, 48, 8).rows() for tile in view.read_row(row)]
            )
    for striped, tiled in zip(*tiles, strict=True):
        assert striped.window == tiled.window
        np.testing.assert_array_equal(striped.valid, tiled.valid)
        np.testing.assert_allclose(striped.pixels, tiled.pixels, atol=1)


def test_shrinking_a_large_scene_holds_only_pieces_of_it(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.full((4000, 4000), 9, np.uint8), tiled=True)
    with open_scene(path) as scene:
        tracemalloc.start()
        small = scene.read(size=(100, 100))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (small.pixels == 9).all()
    assert peak < 4000 * 4000 / 3


def test_threads_may_share_a_scene(tmp_path):
    pixels = texture(256, 256)
    with (
        open_scene(write_raster(tmp_path / "a.tif", pixels, compress="deflate")) as scene,
        ThreadPoolExecutor(4) as pool,
    ):
        for tile in pool.map(scene.read, scene.extent.split(32, 32)):
            np.testing.assert_array_equal(tile.pixels, pixels[tile.window.slices_in(scene.extent)])


def test_a_row_of_strips_takes_no_more_memory_for_being_wider(tmp_path, monkeypatch):
    monkeypatch.setattr(raster, "PIECE_PX", 256)
    monkeypatch.setattr(raster, "ROW_BYTES", 200_000)
    peaks = []
    for width in (2000, 8000):
        with open_scene(write_raster(tmp_path / "a.tif", np.ones((256, width, 3), np.uint8))) as scene:
            tracemalloc.start()
            assert all(tile.pixels.all() for tile in scene.read_row(tile_grid(width, 256, 256, 32).rows()[0]))
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_no_room_for_a_row_of_strips_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(raster, "ROW_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with (
        open_scene(write_raster(tmp_path / "a.tif", texture(64, 32))) as scene,
        pytest.raises(SkyspotError, match="TMPDIR"),
    ):
        list(scene.read_row(tile_grid(64, 32, 32, 0).rows()[0]))


def test_images_of_unknown_resolution_among_known_ones_are_counted(caplog):
    assert fit_input([open_scene(texture(8, 8), gsd_m=0.4), open_scene(texture(8, 8))]).gsd_m == 0.4
    assert "state no resolution (1)" in caplog.text
