"""The seam rule, with detectors that are given the truth and show each tile its part of it."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from skyspot.formats.reading import read_dataset
from skyspot.geometry import Detections, box_areas, box_iou, boxes_around, clip_boxes
from skyspot.geometry.polygons import polygon_iou, rectangle_corners
from skyspot.inference.plan import plan_windows
from skyspot.inference.seams import Seam, SeamMerger

REAL_SETS = ["dota", "visdrone2019-det/VisDrone2019-DET-val", "nwpu-vhr10"]
TWO_TILES = np.array([[[0, 0, 512, 512], [384, 0, 896, 512]]], float)


def grid(width, height, tile_px, overlap_px):
    return np.array(
        [[window.bounds for window in row] for row in plan_windows(width, height, tile_px, overlap_px)], float
    )


def merge(windows, look):
    merger = SeamMerger(windows, Seam())
    return Detections.concatenate([merger.add_row([look(window) for window in row]) for row in windows])


def merge_two(left, right):
    return SeamMerger(TWO_TILES, Seam()).add_row([left, right])


def perfect(truth, rng):
    def look(window):
        parts = truth.replace(boxes=clip_boxes(truth.boxes, window), scores=rng.uniform(0.3, 1, len(truth)))
        return parts[rng.permutation(np.flatnonzero(box_areas(parts.boxes) > 0))]

    return look


def assert_each_once(truth, windows, seed=0):
    found = merge(windows, perfect(truth, np.random.default_rng(seed)))

    def table(objects):
        return sorted(np.column_stack([objects.labels, objects.boxes]).tolist())

    assert table(found) == table(truth)


def random_layout(rng, side, count, largest):
    low = rng.uniform(0, side - 4, (count, 2))
    sizes = np.exp(rng.uniform(np.log(4), np.log(largest), (count, 1))) * rng.uniform(0.6, 1, (count, 2))
    return Detections(np.hstack([low, low + sizes]).clip(max=side), labels=rng.integers(0, 3, count))


def real_layouts(folder):
    for image in sorted(read_dataset(folder).images, key=lambda image: -len(image.objects))[:25]:
        objects = image.objects[image.objects.labels >= 0]
        objects = Detections(clip_boxes(objects.boxes, (0, 0, image.width, image.height)), labels=objects.labels)
        yield objects[box_areas(objects.boxes) > 0], image.width, image.height


def noisy_errors(truth, windows, rng):
    """How many of the objects that some tile saw whole are lost or doubled, and how many there are."""
    seen_whole = np.zeros(len(truth), bool)

    def look(window):
        parts = clip_boxes(truth.boxes, window)
        seen = (box_areas(parts) > 0) & (rng.random(len(truth)) >= 0.1)
        seen_whole[seen & (parts == truth.boxes).all(axis=1)] = True
        boxes = parts + rng.normal(0, 0.05, parts.shape) * np.tile(parts[:, 2:] - parts[:, :2], 2)
        # The last digits of each score tell which object the view is of.
        scores = rng.integers(30, 100, len(truth)) / 100 + np.arange(len(truth)) / 1e7
        return Detections(clip_boxes(boxes, window), scores, truth.labels)[seen]

    shown = (merge(windows, look).scores * 1e7).round().astype(int) % 10**5
    return np.array([(np.bincount(shown, minlength=len(truth))[seen_whole] != 1).sum(), seen_whole.sum()])


@settings(max_examples=25, phases=[Phase.generate])  # a smaller seed is no simpler
@given(seed=st.integers(0, 10**6), tile_px=st.integers(200, 700), overlap=st.floats(0.01, 0.6))
def test_a_perfect_detector_gives_each_object_once(seed, tile_px, overlap):
    # Two objects of one class that both fill a whole overlap look the same there, so the giant has a class of its own.
    giant = Detections([[35, 60, 770, 745]], labels=[3])
    truth = Detections.concatenate([random_layout(np.random.default_rng(seed), 800, 300, largest=tile_px), giant])
    assert_each_once(truth, grid(800, 800, tile_px, int(tile_px * overlap)), seed)


@pytest.mark.parametrize("folder", REAL_SETS)
def test_a_perfect_detector_gives_each_real_object_once(sample_data, folder):
    rng = np.random.default_rng(0)
    for truth, width, height in real_layouts(sample_data / folder):
        for tile_px in rng.integers(256, 800, 3).tolist():
            assert_each_once(truth, grid(width, height, tile_px, int(tile_px * rng.uniform(0.05, 0.5))))


def test_a_noisy_detector_loses_or_doubles_under_one_in_a_hundred():
    rng = np.random.default_rng(0)
    windows = grid(2000, 2000, 512, 128)
    errors, objects = sum(noisy_errors(random_layout(rng, 2000, 2000, 120), windows, rng) for _ in range(4))
    assert errors < 0.01 * objects


@pytest.mark.parametrize("folder", REAL_SETS)
def test_a_noisy_detector_loses_or_doubles_under_one_real_object_in_a_hundred(sample_data, folder):
    rng = np.random.default_rng(0)
    errors, objects = sum(
        noisy_errors(truth, grid(width, height, tile_px, tile_px // 5), rng)
        for truth, width, height in real_layouts(sample_data / folder)
        for tile_px in (384, 512, 640)
    )
    assert errors < 0.01 * objects


@pytest.mark.parametrize("shift", range(-140, 50, 9))
def test_objects_on_a_seam_on_a_corner_and_side_by_side_wherever_the_grid_starts(shift):
    boxes = [[492, 150, 532, 190], [492, 492, 532, 532], [471, 250, 511, 290], [513, 250, 553, 290]]
    assert_each_once(Detections(boxes).moved(offset=shift), grid(896, 896, 512, 128))


@pytest.mark.parametrize("overlap_px", [1, 7, 12, 64, 128])
@pytest.mark.parametrize("start", [380, 392, 397])
def test_touching_objects_across_a_seam_do_not_grow(overlap_px, start):
    low = np.mgrid[:20, :20].reshape(2, -1).T * 12 + start
    side = 1024 - overlap_px
    assert_each_once(Detections(np.hstack([low, low + 12])), grid(side, side, 512, overlap_px))


@pytest.mark.parametrize("overlap_px", [0, 32, 128, 300])
@pytest.mark.parametrize("side", [700, 1500])
def test_an_object_larger_than_a_tile_is_joined(side, overlap_px):
    boxes = [[200, 230, 200 + side, 230 + side], [500, 500, 530, 530]]
    assert_each_once(Detections(boxes), grid(2048, 2048, 512, overlap_px))


@pytest.mark.parametrize("sliver", [[384, 100, 392, 160], [385, 120, 387, 130]])
def test_a_sliver_in_the_next_tile_adds_nothing_however_it_is_drawn(sliver):
    found = merge_two(Detections([[332, 100, 392, 160]], [0.5]), Detections([sliver], [0.9], [1]))
    assert (found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()) == ([[332, 100, 392, 160]], [0.5], [0])


def test_a_cut_box_stays_where_no_tile_sees_it_better():
    assert merge_two(Detections([[300, 100, 512, 160]]), Detections()).boxes.tolist() == [[300, 100, 512, 160]]


def test_tiles_that_disagree_on_the_class_give_one_object():
    found = merge_two(Detections([[400, 10, 440, 50]], [0.6], [0]), Detections([[401, 10, 441, 50]], [0.8], [1]))
    assert found.labels.tolist() == [1]


def test_a_rider_and_a_bicycle_both_stay():
    rider, bicycle = [400, 10, 420, 50], [401, 12, 421, 52]
    found = merge_two(
        Detections([rider, bicycle], [0.9, 0.5], [0, 1]), Detections([bicycle, rider], [0.9, 0.5], [0, 1])
    )
    assert sorted(found.labels) == [0, 1]


def test_a_faint_guess_does_not_split_a_confident_pair():
    box = [400, 10, 440, 50]
    found = merge_two(Detections([box, box], [0.8, 0.02], [0, 1]), Detections([box, box], [0.03, 0.7], [0, 1]))
    assert sorted(found.scores) == [0.03, 0.8]


def test_oriented_pieces_are_joined_into_a_turned_rectangle():
    def ship(x, length):
        corners = rectangle_corners(np.array([[x, 200 + (x - 450) * np.tan(0.3), length, 30, 0.3]]))
        return Detections(boxes_around(corners), corners=corners)

    run = 90 * np.cos(0.3)
    found = merge_two(ship(450 - run, 320), ship(450 + run, 320))
    assert polygon_iou(found.corners, ship(450, 500).corners) == pytest.approx([1])
    assert box_iou(found.boxes, ship(450, 500).boxes) == pytest.approx([1])


def test_a_pile_on_a_seam_needs_no_all_pairs_matrix():
    rng = np.random.default_rng(0)
    low = rng.uniform(420, 450, (33_000, 2))
    pile = Detections(np.hstack([low, low + rng.uniform(20, 30, low.shape)]))
    merge_two(pile[:2000], pile[:2000])  # imports are not to be measured
    tracemalloc.start()
    found = merge_two(pile, pile)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(found) == len(pile)
    assert peak < 100e6


def test_a_confident_pair_is_found_among_thousands_of_faint_guesses():
    rng = np.random.default_rng(0)

    def tile(label):
        low = rng.normal(440, 1, (3000, 2))
        guesses = Detections(np.hstack([low, low + 30]), rng.uniform(0.001, 0.01, 3000), rng.integers(0, 10, 3000))
        return Detections.concatenate([guesses, Detections([[440 + 3 * label, 440, 470, 470]], [0.8], [label])])

    assert np.count_nonzero(merge_two(tile(0), tile(1)).scores > 0.5) == 1


def test_only_objects_that_reach_the_next_row_are_held():
    windows = grid(512, 5000, 512, 128)
    truth = Detections([[10, y, 30, y + 20] for y in range(0, 4980, 25)])
    merger, look = SeamMerger(windows, Seam()), perfect(truth, np.random.default_rng(0))
    for row, below in zip(windows, windows[1:, 0, 1], strict=False):
        merger.add_row([look(window) for window in row])
        assert (merger.seam.views.boxes[:, 3] >= below).all()
