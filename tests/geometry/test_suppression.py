import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skyspot.geometry import Detections, box_iou, boxes_around
from skyspot.geometry.polygons import polygon_iou, rectangle_corners
from skyspot.geometry.suppression import suppress


def one_by_one(found, iou, overlap):
    kept = []
    for index in np.argsort(-found.scores, kind="stable"):
        same_class = [other for other in kept if found.labels[other] == found.labels[index]]
        if not (overlap(index, same_class) > iou).any():
            kept.append(index)
    return found[kept]


def turned(rectangles, scores, labels=None):
    corners = rectangle_corners(np.array(rectangles, float))
    return Detections(boxes_around(corners), scores, labels, corners=corners)


@given(
    seed=st.integers(0, 10**6),
    count=st.integers(0, 600),
    spread=st.sampled_from([0, 10, 200, 3000]),
    iou=st.sampled_from([0, 0.1, 0.5, 0.7, 1]),
)
def test_equals_plain_greedy_suppression(seed, count, spread, iou):
    rng = np.random.default_rng(seed)
    low = rng.uniform(-spread, spread, (count, 2))
    boxes = np.hstack([low, low + rng.lognormal(3, 0.8, (count, 2))])
    found = Detections(boxes, rng.integers(0, 50, count) / 50, rng.integers(0, 3, count))
    expected = one_by_one(found, iou, lambda one, others: box_iou(boxes[one], boxes[others]))
    np.testing.assert_array_equal(suppress(found, iou).boxes, expected.boxes)


@given(seed=st.integers(0, 10**6), iou=st.sampled_from([0.05, 0.3, 0.6]))
def test_oriented_boxes_are_compared_as_polygons(seed, iou):
    rng = np.random.default_rng(seed)
    found = turned(rng.uniform((0, 0, 20, 4, 0), (60, 60, 80, 20, np.pi), (25, 5)), rng.random(25))
    ious = polygon_iou(found.corners[:, None], found.corners)
    expected = one_by_one(found, iou, lambda one, others: ious[one, others])
    np.testing.assert_array_equal(suppress(found, iou).corners, expected.corners)


def test_crossed_oriented_boxes_are_both_kept():
    found = turned([[50, 50, 100, 10, np.pi / 4], [50, 50, 100, 10, 3 * np.pi / 4]], [0.9, 0.8])
    assert len(suppress(found, 0.5)) == 2


def test_a_suppressed_box_suppresses_nothing():
    chain = Detections([[x, 0, x + 10, 10] for x in range(0, 200, 2)], np.linspace(1, 0.1, 100))
    assert suppress(chain, 0.5).boxes[:, 0].tolist() == list(range(0, 200, 4))


def test_there_is_no_cap():
    low = np.mgrid[:100, :100].reshape(2, -1).T * 10
    assert len(suppress(Detections(np.hstack([low, low + 8])), 0.5)) == 10_000


def test_a_pile_needs_no_all_pairs_matrix():
    rng = np.random.default_rng(0)
    low = rng.uniform(0, 30, (33_000, 2))
    boxes = np.hstack([low, low + rng.uniform(20, 30, low.shape)])
    boxes[0] = (5, 5, 5, 5)
    tracemalloc.start()
    kept = suppress(Detections(boxes, rng.random(len(boxes))), 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert 1 < len(kept) < 100
    assert np.triu(box_iou(kept.boxes[:, None], kept.boxes), 1).max() <= 0.5
