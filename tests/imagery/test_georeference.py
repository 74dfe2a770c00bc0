import math
import pickle

import numpy as np
import pytest
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasters import UTM, north_up, texture, write_raster

from skyspot.errors import SkyspotError
from skyspot.imagery import Georeference, open_scene


def header_of(path, **options):
    with open_scene(path, **options) as scene:
        return scene.header


@given(st.floats(0, 360), st.floats(0.02, 30), st.floats(0.5, 2), st.booleans())
def test_any_affine_transform_round_trips_and_gives_its_sides(angle, size, aspect, mirrored):
    scale = Affine.scale(size, size * aspect * (1 if mirrored else -1))
    georeference = Georeference(CRS.from_string(UTM), Affine.translation(5e5, 5e6) @ Affine.rotation(angle) @ scale)
    points = np.random.default_rng(0).uniform(0, 5000, (3, 4, 2))
    np.testing.assert_allclose(georeference.to_pixels(georeference.to_map(points)), points, atol=1e-4)
    # UTM shrinks the ground by 0.9996 on its central meridian.
    assert georeference.pixel_size_m == pytest.approx((size / 0.9996, size * aspect / 0.9996), rel=1e-5)


@pytest.mark.parametrize(
    ("crs", "transform", "size_m"),
    [
        ("EPSG:2263", north_up(1, 1_000_000, 200_000), (0.3048, 0.3048)),  # US feet
        ("EPSG:3857", north_up(0.6, 0, 8_399_738), (0.3007, 0.3002)),  # Web Mercator at 60 N
        ("EPSG:4326", north_up(1e-5, 10, 60), (0.558, 1.114)),
        ("EPSG:4326", north_up(1e-5, 180 - 4e-5, 0), (1.113, 1.106)),  # astride the antimeridian
        ("EPSG:4807", north_up(1e-5, 0, 50), (0.7097, 1.0002)),  # grads
        ("EPSG:2363", north_up(0.5, 39_500_000, 4_000_000), (0.5, 0.5)),  # northing first
        ("EPSG:3031", north_up(1, -4, 4), (1.028, 1.028)),  # on the pole
        ("EPSG:32633+5773", north_up(0.5), (0.5002, 0.5002)),  # with a vertical datum
    ],
)
def test_pixel_size_is_true_metres_in_any_crs(tmp_path, crs, transform, size_m):
    path = write_raster(tmp_path / "a.tif", texture(8, 8), crs=crs, transform=transform)
    assert header_of(path).pixel_size_m == pytest.approx(size_m, rel=1e-3)


def test_control_points_place_a_scene(tmp_path):
    def bent(x, y):
        return 500_000 + 2 * x + 0.001 * y * y, 5_000_000 - 2 * y

    gcps = [GroundControlPoint(y, x, *bent(x, y)) for x in range(0, 101, 25) for y in range(0, 81, 20)]
    header = pickle.loads(pickle.dumps(header_of(write_raster(tmp_path / "a.tif", texture(100, 80), gcps=gcps))))
    points = np.array([[[10.5, 70.25], [90, 5]]])
    on_map = header.georeference.to_map(points)
    np.testing.assert_allclose(on_map, np.stack(bent(points[..., 0], points[..., 1]), -1), atol=1e-3, rtol=0)
    np.testing.assert_allclose(header.georeference.to_pixels(on_map), points, atol=0.01)
    assert header.georeference.to_map(np.empty((0, 4, 2))).shape == (0, 4, 2)
    assert header.georeference.to_map(np.zeros(2)).shape == header.georeference.to_pixels(on_map[0, 0]).shape == (2,)
    assert header.pixel_size_m == pytest.approx((2, 2), rel=0.01)


@pytest.mark.parametrize("code", range(1, 9))
def test_a_world_file_places_a_photo_whichever_way_up(tmp_path, code):
    pixels, exif = np.zeros((32, 48), np.uint8), Image.Exif()
    pixels[8:16, 32:40], exif[0x0112] = 255, code
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif)
    (tmp_path / "a.jgw").write_text("2\n0\n0\n-2\n500001\n4999999\n")
    (tmp_path / "a.prj").write_text(CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))
    with open_scene(tmp_path / "a.jpg") as scene:
        assert (scene.width, scene.height) == ((32, 48) if code > 4 else (48, 32))
        centre = np.argwhere(scene.read().pixels[..., 0] > 128).mean(0)[::-1] + 0.5
        assert scene.header.georeference.to_map(centre).tolist() == [500_072, 4_999_976]
        assert scene.header.georeference.crs.to_epsg() == 32633


def test_coordinates_without_a_crs_are_not_a_map(tmp_path, caplog):
    path = write_raster(tmp_path / "a.tif", texture(8, 8), crs=None, transform=north_up())
    assert header_of(path).georeference is None
    assert "no map CRS" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crs": "EPSG:4326", "transform": north_up()}, "outside its CRS"),
        ({"transform": Affine(1, 1, 5e5, 1, 1, 5e6)}, "onto a line"),
        ({"gcps": [GroundControlPoint(n, n, 5e5 + n, 5e6 - n) for n in range(3)]}, "onto a line"),
    ],
)
def test_impossible_georeferencing_is_refused(tmp_path, options, message):
    with pytest.raises(SkyspotError, match=message):
        open_scene(write_raster(tmp_path / "a.tif", texture(8, 8), **options))


def test_gsd_serves_only_scenes_without_georeferencing(tmp_path, caplog):
    plain = header_of(texture(8, 8), gsd_m=0.3)
    assert (plain.pixel_size_m, plain.georeference) == ((0.3, 0.3), None)
    placed = header_of(write_raster(tmp_path / "a.tif", texture(8, 8)), gsd_m=0.3)
    assert math.isclose(placed.pixel_size_m[0], 0.5, rel_tol=1e-3)
    assert "--gsd is not used" in caplog.text
