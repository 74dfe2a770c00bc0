import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasters import write_raster
from turned import corners_of, cut_one, paint_turned

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import ReadOptions
from skyspot.geometry import Detections
from skyspot.geometry.polygons import smallest_rectangles
from skyspot.imagery import Tile, Window
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store
from skyspot.spec.recipe import Recipe
from skyspot.training import plan

BARS = corners_of([(25, 25, 40, 10, 20), (150, 140, 50, 14, 100)])


def crops_of(folder, oblique=False, **settings):
    write_raster(folder / "scene.tif", paint_turned(300, 300, BARS))
    objects = Detections.oriented(BARS, labels=[0, 1])
    image = LabelledImage("scene.tif", folder / "scene.tif", 300, 300, objects)
    dataset = Dataset(("corner", "middle"), (image,), "dota", oblique=oblique)
    recipe = Recipe(**{"crop_px": 128, "batch": 60, "scale": 1, "brightness": 0, "mosaic_share": 0} | settings)
    profile = plan.plan_input(dataset, recipe, ReadOptions())
    recipe = plan.plan_recipe(recipe, dataset, profile, objects)
    return Sampler(Store(dataset, profile, ReadOptions(), recipe.cache_mb), recipe, 0).batch(0)


def degrees_in(crops):
    corners = np.concatenate([crop.objects.outlines for crop in crops])
    return np.degrees(smallest_rectangles(corners)[:, 4]).round()


@pytest.mark.parametrize("settings", [{}, {"mosaic_share": 1, "shear_deg": 5}])
def test_every_bright_pixel_is_in_a_tight_rectangle_or_ignored(tmp_path, settings):
    crops = crops_of(tmp_path, **settings)
    assert (np.bincount(np.concatenate([crop.objects.labels for crop in crops])) > 12).all()
    for crop in crops:
        y, x = np.nonzero((crop.pixels[..., 0] > 200) & crop.background)
        shapes = shapely.union_all(shapely.polygons(crop.objects.corners))
        assert shapely.contains_xy(shapes.buffer(1), x + 0.5, y + 0.5).all()
        assert shapes.area <= 1.7 * (crop.pixels[..., 0] > 140).sum()


def test_crops_take_any_angle_only_for_views_with_no_up(tmp_path):
    assert np.histogram(degrees_in(crops_of(tmp_path)), 6, (0, 180))[0].all()
    assert set(degrees_in(crops_of(tmp_path, oblique=True))) == {20, 80, 100, 160}
    assert set(degrees_in(crops_of(tmp_path, rotation_deg=0))) <= {10, 20, 70, 80, 100, 110, 160, 170}


@given(st.floats(-30, 94), st.floats(-30, 94))
def test_an_unturned_rectangle_is_cut_as_an_upright_box_is(x, y):
    tile = Tile(np.zeros((64, 64, 1), np.uint8), None, Window(0, 0, 64, 64))
    turned = Detections.oriented(corners_of([(round(x) + 0.3, round(y) + 0.4, 30, 12, 0)]))
    one, other = (cut_one(tile, objects, np.eye(2), (32, 32), 64) for objects in (turned, Detections(turned.boxes)))
    np.testing.assert_allclose(one.objects.boxes, other.objects.boxes, atol=1e-6)
    assert one.background.all() == other.background.all()
