from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasters import write_raster
from turned import cut_one

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import ReadOptions
from skyspot.geometry import NO_CLASS, Detections, Flag
from skyspot.imagery import Tile, Window
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store, open_image
from skyspot.sampling.warp import draw_distortions
from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import FalseAlarm
from skyspot.training.plan import plan_input

BOXES = [[40, 50, 70, 70], [200, 120, 220, 160], [300, 300, 330, 330]]
PLAIN = {"brightness": 0, "hue": 0, "saturation": 0, "contrast": 0, "tint": 0}
EVERYTHING = {"mosaic_share": 0.5, "mixup_share": 0.3, "occlusion_share": 0.3, "shear_deg": 5, "rotation_deg": 30}
OTHER_SENSORS = {"blur_share": 1, "haze_share": 1, "grey_share": 1}


def painted(boxes=BOXES, bands=3, ground=20, paint=220, dtype="uint8"):
    pixels = np.full((400, 400, bands), ground, dtype)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = paint
    return pixels


def sampler_of(folder, pixels, objects, *, area=None, seed=0, **settings):
    path = folder / "scene.tif"
    write_raster(path, pixels)
    dataset = Dataset(("a", "b"), (LabelledImage("scene.tif", path, 400, 400, objects, area),), "csv")
    recipe = Recipe(**{"crop_px": 128, "batch": 40, "symmetries": "all", "scale": 1, "mosaic_share": 0} | settings)
    profile = plan_input(dataset, recipe, ReadOptions())
    return Sampler(Store(dataset, profile, ReadOptions(), recipe.cache_mb), recipe, seed)


@given(st.integers(0, 10**6))
def test_a_warped_box_is_the_outline_of_a_warped_ellipse(seed):
    rng = np.random.default_rng(seed)
    (distortion,) = draw_distortions(1, Recipe(symmetries="all", rotation_deg=45, shear_deg=5), rng)
    y, x = np.mgrid[:400, :400] + 0.5
    ellipse = np.uint8(255) * (np.hypot((x - 210) / 10, (y - 140) / 20) <= 1)
    tile = Tile(ellipse[80:, 100:, None], None, Window(100, 80, 300, 320))
    crop = cut_one(tile, Detections(BOXES[1:2]), distortion, rng.uniform((195, 125), (225, 155)), 128)
    rows, columns = np.nonzero(crop.pixels[..., 0])
    weights = crop.pixels[rows, columns, 0]
    centroid = np.average([columns, rows], axis=1, weights=weights) + 0.5
    assert crop.objects.centers[0] == pytest.approx(centroid, abs=0.1)
    assert crop.objects.boxes[0] == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=2)


@pytest.mark.parametrize(
    "settings", [{}, {"scale": 0.6}, {"mosaic_share": 1, "jitter": 0.2}, {"mosaic_share": 1, "mosaic_across": 3}]
)
def test_every_object_in_a_crop_is_labelled_or_ignored(tmp_path, settings):
    crops = sampler_of(tmp_path, painted(), Detections(BOXES), **PLAIN, **settings).batch(0)
    assert sum(len(crop.objects) for crop in crops) > 30
    for crop in crops:
        taught_as_empty = crop.background.copy()
        for x1, y1, x2, y2 in crop.objects.boxes:
            assert crop.pixels[int((y1 + y2) / 2), int((x1 + x2) / 2), 0] == 220
            taught_as_empty[int(y1) : int(y2) + 1, int(x1) : int(x2) + 1] = False
        assert not (crop.pixels[taught_as_empty] > 150).any()


def test_an_ignore_region_is_neither_object_nor_background(tmp_path):
    objects = Detections(BOXES, labels=[0, NO_CLASS, 0], flags=[0, Flag.IGNORE_REGION, Flag.DIFFICULT])
    crops = sampler_of(tmp_path, painted(BOXES[1:]), objects, object_share=0, **PLAIN).batch(0)
    assert any((crop.pixels == 220).any() for crop in crops)
    assert not any((crop.pixels[crop.background] == 220).any() for crop in crops)
    assert all((crop.objects.labels == 0).all() for crop in crops)


def test_ground_outside_the_labelled_area_is_blank_and_teaches_nothing(tmp_path):
    pixels = painted(BOXES[:1], paint=120)
    pixels[np.add.outer(np.arange(400), np.arange(400)) > 302] = 255
    area = shapely.Polygon([(0, 0), (300, 0), (0, 300)])
    crops = sampler_of(tmp_path, pixels, Detections(BOXES[:1]), area=area, object_share=0.5, **PLAIN).batch(0)
    assert max(crop.pixels.max() for crop in crops) == 120
    assert not all(crop.background.all() for crop in crops)
    assert all(crop.pixels[crop.background].min() > 0 for crop in crops if crop.background.any())


def test_eight_wide_bands_pass_every_augmentation_unclipped(tmp_path):
    ground, paint = np.arange(8) * 100, 10_000 - np.arange(8) * 100
    pixels = painted(bands=8, ground=ground, paint=paint, dtype="uint16")
    crops = sampler_of(tmp_path, pixels, Detections(BOXES), **EVERYTHING, **OTHER_SENSORS).batch(0)
    stacked = np.stack([crop.pixels for crop in crops])
    assert stacked.shape == (40, 128, 128, 8)
    assert stacked.dtype == np.float32
    assert (stacked.max(axis=(0, 1, 2)) > 260).all()  # brightened beyond the range, not held at its end
    assert -1 < stacked.min() <= stacked.max() < 255 * 1.3


def test_hue_is_left_alone_where_bands_are_not_colours(tmp_path):
    pixels = painted(bands=2, ground=(40, 160), paint=(40, 160))
    for crop in sampler_of(tmp_path, pixels, Detections(BOXES), hue=1, saturation=1, tint=1).batch(0):
        first, second = crop.pixels[64, 64].astype(float)
        assert second / first == pytest.approx(4, rel=0.03)


def test_contrast_leaves_a_dark_scene_visible(tmp_path):
    crops = sampler_of(tmp_path, painted(ground=10, paint=25), Detections(BOXES), object_share=1).batch(0)
    assert all(0 < crop.pixels.min() < 0.7 * crop.pixels.max() for crop in crops)


def test_blur_haze_and_grey_each_change_the_look_and_leave_the_objects(tmp_path):
    pixels = painted(ground=(20, 60, 20), paint=(220, 120, 120))

    def first_crop(**settings):
        return sampler_of(tmp_path, pixels, Detections(BOXES), object_share=1, batch=1, **PLAIN, **settings).batch(0)[0]

    def steepest(crop):
        return np.abs(np.diff(crop.pixels.astype(int), axis=1)).max()

    plain, (blurred, hazy, grey) = first_crop(), (first_crop(**{name: 1}) for name in OTHER_SENSORS)
    assert steepest(blurred) < steepest(plain)
    assert blurred.pixels.mean() == pytest.approx(plain.pixels.mean(), abs=0.5)
    assert hazy.pixels.min() > plain.pixels.min() + 10
    assert 0.3 < hazy.pixels[..., 0].std() / plain.pixels[..., 0].std() < 0.9
    assert np.ptp(grey.pixels, axis=2).max() == 0
    assert all(np.array_equal(crop.objects.boxes, plain.objects.boxes) for crop in (blurred, hazy, grey))


def test_a_mosaic_gives_its_largest_pieces_to_the_largest_objects(tmp_path):
    boxes = [[20, 20, 30, 30], [200, 200, 260, 260]]
    settings = {"mosaic_share": 1, "object_share": 1, "zoom": (1, 1), "stretch": 0, "batch": 200}
    crops = sampler_of(tmp_path, painted(boxes), Detections(boxes, labels=[0, 1]), **settings).batch(0)
    sizes = np.concatenate([crop.objects.sizes[crop.objects.labels == 1] for crop in crops])
    assert np.mean(sizes.min(axis=1) > 59) > 0.45  # in pieces taken at random, a third would be whole


@pytest.mark.parametrize(("alarms", "share"), [(50, 0.22), (2, 0.02)])
def test_false_alarms_get_their_share_of_the_crops_unless_they_are_few(tmp_path, alarms, share):
    pixels = painted(BOXES[:1])
    pixels[300:330, 300:330] = 120
    sampler = sampler_of(tmp_path, pixels, Detections(BOXES[:1] * 100), object_share=1, batch=500, **PLAIN)
    crops = Sampler(sampler.store, sampler.recipe, 0, [FalseAlarm(0, tuple(BOXES[2]), 1)] * alarms).batch(0)
    shown = [crop for crop in crops if not len(crop.objects)]
    assert len(shown) / len(crops) == pytest.approx(share, rel=0.5)
    assert all(crop.background.all() and (crop.pixels == 120).any() for crop in shown)


@given(st.integers(0, 10**6))
def test_the_labels_in_a_window_are_all_those_that_reach_into_it(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 300, (41, 2))
    window, *boxes = np.hstack([starts, starts + rng.uniform(1, 100, (41, 2))])
    with sampler_of(tmp_path_factory.mktemp("scene"), painted(), Detections(boxes)).store as store:
        found = store.labels.boxes[store.rows_in(0, window)]
    expected = [box for box in Detections(boxes).boxes.tolist() if shapely.box(*box).intersects(shapely.box(*window))]
    assert sorted(found.tolist()) == sorted(expected)


def test_mirroring_never_turns_a_view_upside_down():
    rng = np.random.default_rng(0)
    distortions = draw_distortions(50, Recipe(symmetries="mirror"), rng)
    assert (distortions[:, 1, 1] > 0).all()
    assert set(np.sign(distortions[:, 0, 0])) == {-1, 1}


def test_rare_classes_are_drawn_beyond_their_share(tmp_path):
    objects = Detections([BOXES[0]] * 99 + [BOXES[2]], labels=[0] * 99 + [1])
    crops = sampler_of(tmp_path, painted(), objects, object_share=1, batch=400).batch(0)
    assert np.mean([1 in crop.objects.labels for crop in crops]) == pytest.approx(1 / (1 + 99**0.3), abs=0.06)


def test_a_batch_depends_on_seed_and_step_alone_and_not_on_the_cache(tmp_path):
    def pixels(step, **settings):
        sampler = sampler_of(tmp_path, painted(), Detections(BOXES), **EVERYTHING, **settings)
        return np.stack([crop.pixels for crop in sampler.batch(step)])

    assert np.array_equal(pixels(3), pixels(3, cache_mb=0))
    assert not np.array_equal(pixels(3), pixels(4))
    assert not np.array_equal(pixels(3), pixels(3, seed=1))


def test_the_cache_keeps_to_its_budget(tmp_path):
    store = sampler_of(tmp_path, painted(), Detections(BOXES)).store
    images = [replace(store.images[0], name=str(index)) for index in range(40)]
    with Store(Dataset(("a",), tuple(images), "csv"), store.profile, ReadOptions(), cache_mb=2) as many:
        tiles = [many.read(index, np.array([30, 40, 90, 90])) for index in range(40)]
        assert all(np.array_equal(tile.pixels, painted()[40:90, 30:90]) for tile in tiles)
        assert 0 < sum(tile.pixels.nbytes for tile in many._cached.values()) <= 2 * 2**20


def test_an_object_far_larger_than_a_crop_is_still_learnt(tmp_path):
    huge = [[20, 20, 380, 380]]
    crops = sampler_of(tmp_path, painted(huge), Detections(huge), crop_px=64, object_share=1).batch(0)
    assert all(len(crop.objects) == 1 for crop in crops)


def test_an_object_carries_the_share_of_it_that_shows():
    tile, objects = Tile(painted(), None, Window(0, 0, 400, 400)), Detections([[10, 10, 30, 30], [49, 40, 69, 60]])
    crop = cut_one(tile, objects, np.eye(2), (32, 32), 64)
    assert crop.objects.scores.tolist() == [1, 0.75]


def test_the_tiles_of_one_file_share_its_opening(tmp_path, monkeypatch):
    whole = sampler_of(tmp_path, painted(), Detections(BOXES)).store
    tiles = tuple(whole.images[0].within(shapely.box(x, 0, x + 100, 400)) for x in (0, 100, 200, 300))
    opened = []
    monkeypatch.setattr("skyspot.sampling.store.open_image", lambda *given: opened.append(given) or open_image(*given))
    with Store(Dataset(("a", "b"), tiles, "csv"), whole.profile, ReadOptions(), cache_mb=10) as store:
        assert all(store.fill())
    assert len(opened) == 1
