import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from skyspot.geometry.polygons import crosses_itself, polygon_areas, polygon_iou, rectangle_corners, smallest_rectangles

seeds = st.integers(0, 2**32 - 1)


def turned(length, width, degrees, center=(50, 60)):
    return rectangle_corners(np.array([*center, length, width, np.radians(degrees)]))


def shapely_iou(a, b):
    a, b = shapely.polygons(a), shapely.polygons(b)
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def simple_quadrilaterals(points):
    valid = shapely.is_valid(shapely.polygons(points)).all(axis=0)
    return points[:, valid]


def test_a_square_against_itself_turned_45_degrees():
    assert polygon_iou(turned(20, 20, 0), turned(20, 20, 45)) == pytest.approx(2**-0.5)


def test_two_long_boxes_that_cross():
    assert polygon_iou(turned(100, 10, 45), turned(100, 10, -45)) == pytest.approx(100 / 1900)


@given(seeds, st.sampled_from([0, 1e6]))
def test_overlap_of_convex_and_concave_shapes_equals_shapely(seed, offset):
    a, b = simple_quadrilaterals(np.random.default_rng(seed).uniform(0, 30, (2, 100, 4, 2)) + offset)
    np.testing.assert_allclose(polygon_areas(a), shapely.area(shapely.polygons(a)), atol=1e-9)
    np.testing.assert_allclose(polygon_iou(a, b), shapely_iou(a, b), atol=1e-8)


@given(seeds)
def test_overlap_with_shared_corners_and_edges_equals_shapely(seed):
    a, b = simple_quadrilaterals(np.random.default_rng(seed).integers(0, 4, (2, 200, 4, 2)).astype(float))
    np.testing.assert_allclose(polygon_iou(a, b), shapely_iou(a, b), atol=1e-9)


@pytest.mark.parametrize("degrees", [0, 1e-13, 1e-9, 90, 90 + 1e-13, 180, 270])
def test_edges_that_are_almost_vertical_lose_no_accuracy(degrees):
    assert polygon_iou(turned(40, 40, degrees), turned(40, 40, 0)) == pytest.approx(1)
    assert polygon_iou(turned(40, 40, degrees), turned(40, 40, degrees, (70, 60))) == pytest.approx(1 / 3)


def test_empty_shapes_overlap_nothing():
    assert polygon_iou(np.zeros((4, 2)), np.zeros((4, 2))) == 0
    assert polygon_iou(turned(40, 0, 30), turned(40, 10, 30)) == pytest.approx(0, abs=1e-12)
    assert polygon_iou(np.zeros((0, 1, 4, 2)), np.zeros((3, 4, 2))).shape == (0, 3)
    assert smallest_rectangles(np.zeros((0, 4, 2))).shape == (0, 5)


def test_all_pairs_by_broadcasting():
    boxes = np.array([turned(10, 10, 0, (x, 0)) for x in range(0, 300, 5)])
    expected = np.eye(60) + (np.eye(60, k=1) + np.eye(60, k=-1)) / 3
    np.testing.assert_allclose(polygon_iou(boxes[:, None], boxes), expected, atol=1e-12)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [1, 2, 3, 0]])
@pytest.mark.parametrize(
    ("length", "width", "degrees", "stated"),
    [
        (40, 10, 0, 0),
        (40, 10, 45, 45),
        (40, 10, 90, 90),
        (40, 10, 135, 135),
        (40, 10, 180, 0),
        (20, 20, 120, 30),
        (20, 20, 90, 0),
    ],
)
def test_a_rectangle_has_one_description(length, width, degrees, stated, order):
    corners = turned(length, width, degrees)[order]
    [rectangle] = smallest_rectangles(corners[None])
    np.testing.assert_allclose(rectangle, [50, 60, length, width, np.radians(stated)], atol=1e-9)
    assert polygon_iou(rectangle_corners(rectangle), corners) > 0.999


@given(seeds)
def test_the_smallest_rectangle_holds_its_points_and_is_as_small_as_shapelys(seed):
    points = np.random.default_rng(seed).uniform(0, 50, (20, 4, 2))
    found, hulls = shapely.polygons(rectangle_corners(smallest_rectangles(points))), shapely.multipoints(points)
    assert shapely.covers(shapely.buffer(found, 1e-6), hulls).all()
    np.testing.assert_allclose(shapely.area(found), shapely.area(shapely.oriented_envelope(hulls)), rtol=1e-6)


@given(seeds)
def test_shapes_cross_themselves_where_shapely_says_so(seed):
    corners = np.random.default_rng(seed).uniform(0, 30, (100, 4, 2))
    np.testing.assert_array_equal(crosses_itself(corners), ~shapely.is_valid(shapely.polygons(corners)))
