import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.geometry import NO_CLASS, Detections, Flag, boxes_around
from skyspot.geometry.polygons import rectangle_corners
from skyspot.scoring.operating_point import FALLBACK_SCORE
from skyspot.scoring.protocols import POINT_PROTOCOL, PROTOCOLS, choose_protocol
from skyspot.scoring.scenes import score_dataset
from skyspot.scoring.scores import score


def squares(places, side=20, **columns):
    """Squares in a row, 100 px apart."""
    return Detections([[100 * place + 10, 10, 100 * place + 10 + side, 10 + side] for place in places], **columns)


def oriented(*rectangles):
    corners = rectangle_corners(np.array(rectangles, float))
    return Detections(boxes_around(corners), corners=corners)


def region(box, flags=Flag.IGNORE_REGION):
    return Detections([box], labels=[NO_CLASS], flags=[flags])


def one_image(truth, found, name=None, classes=("car",), **changes):
    return score([truth], [found], classes, choose_protocol(name, **changes), image_sizes=[(100_000, 1000)])


def dataset_of(objects, area=None, **facts):
    return Dataset(("car",), (LabelledImage("a.png", Path("a.png"), 2000, 1000, objects, area),), "csv", **facts)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("voc07", 6.75 / 11),
        ("dota", 6.75 / 11),
        ("voc12", 0.625),
        ("visdrone", 0.625),
        ("coco", 63.5 / 101),
        (None, 63.5 / 101),
    ],
)
def test_hit_false_hit_hit_false_on_four_objects(name, expected):
    found = squares([0, 8, 1, 2, 9], scores=[0.9, 0.8, 0.7, 0.6, 0.5])
    assert one_image(squares(range(4)), found, name).map50 == pytest.approx(expected)


def test_a_recall_of_exactly_three_tenths_misses_its_point():
    assert one_image(squares(range(10)), squares(range(3)), "voc07").map50 == pytest.approx(3 / 11)


def test_an_overlap_of_exactly_half_passes_coco_and_fails_voc():
    assert one_image(Detections([[0, 0, 10, 20]]), Detections([[0, 0, 10, 10]]), "coco").map50 == 1
    assert one_image(Detections([[0, 0, 9, 19]]), Detections([[0, 0, 9, 9]]), "voc12").map50 == 0


def test_voc_counts_pixels_inclusively_but_not_for_polygons():
    truth, found = Detections([[0, 0, 4, 9]]), Detections([[0, 0, 4, 4.2]])
    assert one_image(truth, found, "dota").map50 == pytest.approx(1)
    assert one_image(truth, found, "dota", oriented=True).map50 == 0


def test_best_only_does_not_fall_back_on_a_free_neighbor():
    truth, found = Detections([[0, 0, 20, 20], [3, 0, 23, 20]]), Detections([[0, 0, 20, 20], [1, 0, 21, 20]])
    assert one_image(truth, found, "voc12").map50 == 0.5
    assert one_image(truth, found, "coco").map50 == 1


def test_a_chain_of_displaced_detections_each_takes_the_next_object():
    truth = Detections([[4 * i, 0, 4 * i + 40, 40] for i in range(30)])
    found = Detections.concatenate([truth[:1], truth[:-1]])
    assert one_image(truth, found).recall == 1


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.parametrize("flag", [Flag.DIFFICULT, Flag.CUT])
@pytest.mark.parametrize("places", [[0], [1, 0]])
def test_a_difficult_object_is_neither_missed_nor_a_hit(name, flag, places):
    car = one_image(squares([0, 1], flags=[0, flag]), squares(places), name).classes["car"]
    assert (car.objects, car.hits, car.false_alarms, car.recall, car.ap50) == (1, 1, 0, 1, pytest.approx(1))


@pytest.mark.parametrize(("name", "false_alarms"), [("coco", 1), ("voc07", 0)])
def test_a_difficult_object_excuses_one_detection_in_coco_and_all_in_voc(name, false_alarms):
    assert one_image(squares([0, 1], flags=[0, Flag.DIFFICULT]), squares([1, 1, 0]), name).false_alarms == false_alarms


@pytest.mark.parametrize("name", PROTOCOLS)
def test_five_cars_in_an_ignore_region_are_neither_hits_nor_false_alarms(name):
    truth = Detections.concatenate([squares([0]), region([100, 0, 600, 50])])
    found = squares([1, 2, 3, 4, 5, 0], labels=[0, 1, 0, 1, 0, 0])
    scores = one_image(truth, found, name, ("car", "van"))
    assert (scores.map50, scores.classes["car"].hits, scores.false_alarms, scores.count_bias) == (
        pytest.approx(1),
        1,
        0,
        0,
    )


def test_a_crowd_excuses_only_its_own_class():
    truth = Detections([[10, 10, 30, 30], [100, 0, 600, 50]], flags=[0, Flag.CROWD])
    scores = one_image(truth, squares([0, 1, 2, 3], labels=[0, 0, 0, 1]), classes=("car", "van"))
    assert [scores.classes[name].false_alarms for name in ("car", "van")] == [0, 1]


def test_an_object_seen_in_two_tiles_is_one_hit_and_its_unmerged_copy_a_false_alarm():
    car = one_image(squares([0]), squares([0, 0])).classes["car"]
    assert (car.hits, car.false_alarms) == (1, 1)


def test_a_class_with_no_detections_scores_zero_and_one_with_no_objects_is_left_out():
    scores = one_image(squares([0, 1], labels=[0, 1]), squares([0, 5], labels=[0, 2]), classes="abc")
    assert [scores.classes[name].ap50 for name in "abc"] == [1, 0, None]
    assert (scores.map50, scores.recall) == (0.5, 0.5)


def test_a_square_turned_45_degrees_is_a_hit_at_half_and_a_miss_at_three_quarters():
    scores = one_image(oriented([50, 50, 20, 20, 0]), oriented([50, 50, 20, 20, np.pi / 4]), "coco", oriented=True)
    assert (scores.official["ap50"], scores.official["ap75"]) == (1, 0)


def test_crossed_boxes_match_as_upright_boxes_but_not_as_polygons():
    truth, found = oriented([90, 90, 100, 10, np.pi / 4]), oriented([90, 90, 100, 10, -np.pi / 4])
    assert score_dataset(dataset_of(truth), [found]).map50 == 0
    assert score_dataset(dataset_of(truth), [Detections(found.boxes)]).map50 == 1


def test_birds_clicked_3_px_off_are_scored_by_distance():
    clicks = squares(range(4), side=15).moved(offset=3)
    found = squares(range(4), side=15).replace(boxes=squares(range(4), side=15).boxes + np.array([[0], [0], [0], [12]]))
    assert score_dataset(dataset_of(clicks), [found]).recall == 0
    scores = score_dataset(dataset_of(clicks, points=True), [found])
    assert (scores.protocol, scores.recall, scores.map, scores.sizes) == (POINT_PROTOCOL, 0.75, None, {})


def test_a_point_with_no_size_is_found_or_ignored_like_a_box():
    truth = Detections.concatenate([squares([0]), region([100, 0, 600, 50])])
    scores = one_image(truth, Detections([[22, 22, 22, 22], [200, 9, 200, 9]]), points=True)
    assert (scores.recall, scores.false_alarms) == (1, 0)


def test_visdrone_weights_classes_by_the_images_that_contain_them():
    truth = [squares([0, 1], labels=[0, 1]), squares([0]), squares([0])]
    scores = score(truth, [squares([0])] * 3, "ab", PROTOCOLS["visdrone"], image_sizes=[(500, 500)] * 3)
    assert (scores.map, scores.official["ap"]) == (0.5, 0.75)
    assert list(scores.official) == ["ap", "ap50", "ap75", "ar1", "ar10", "ar100", "ar500"]


def test_visdrone_keeps_the_first_500_lines_outside_regions_without_sorting():
    truth = Detections.concatenate([squares(range(1, 601)), region([0, 0, 50, 50])])
    found = squares([0] * 20 + [*range(1, 501)] + [700] * 100, scores=np.linspace(0.1, 0.9, 620))
    official = one_image(truth, found, "visdrone").official
    assert [official[key] for key in ("ap", "ar10", "ar500")] == pytest.approx([500 / 600, 10 / 600, 500 / 600])


def test_visdrone_counts_an_object_of_score_zero_and_a_detection_on_others():
    others = region([200, 0, 300, 50], Flag.IGNORE_REGION | Flag.DIFFICULT)
    truth = Detections.concatenate([squares([0, 1], flags=[0, Flag.CROWD]), others])
    official, default = (one_image(truth, squares([0, 1, 2]), name) for name in ("visdrone", None))
    assert (official.recall, official.false_alarms) == (0.5, 1)
    assert (default.recall, default.false_alarms) == (1, 0)


def test_a_changed_cap_is_used_and_named():
    scores = one_image(squares(range(300)), squares(range(300)), "coco", max_detections=150)
    assert scores.official["ar150"] == 0.5
    assert "at most 150" in scores.protocol.describe()


def test_the_best_threshold_is_the_middle_of_its_plateau():
    scores = one_image(squares([0, 1]), squares([0, 1, 5], scores=[0.9, 0.8, 0.2]))
    assert (scores.best_score, scores.precision, scores.recall, scores.f1) == (pytest.approx(0.5, abs=0.002), 1, 1, 1)


@pytest.mark.parametrize(("rare", "best_score"), [(20, 0.15), (1, 0.65)])
def test_the_best_threshold_serves_the_mean_over_classes_but_not_one_lucky_hit(rare, best_score):
    """To find the rare class, it must let in 40 false alarms beside the 200 objects of the other."""
    truth = squares(range(200 + rare), labels=[0] * 200 + [1] * rare)
    places, scores = [*range(200), *range(300, 340), *range(200, 200 + rare)], [0.9] * 200 + [0.4] * 40 + [0.3] * rare
    found = squares(places, labels=[0] * 240 + [1] * rare, scores=scores)
    assert one_image(truth, found, classes="ab").best_score == pytest.approx(best_score, abs=0.002)


def test_scores_in_percent_still_give_a_threshold():
    assert one_image(squares([0]), squares([0, 5], scores=[80, 20])).best_score == pytest.approx(50, abs=0.2)


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.parametrize(("truth", "found"), [([0], []), ([0], [5]), ([], [5]), ([], [])])
def test_nothing_right_gives_zeros_a_usable_threshold_and_valid_json(name, truth, found):
    scores = one_image(squares(truth), squares(found), name)
    assert (scores.map50, scores.f1, scores.best_score) == (0, 0, FALLBACK_SCORE)
    assert json.loads(json.dumps(scores.to_json(), allow_nan=False))["protocol"] == name


def test_each_object_is_in_one_size_bin():
    truth = Detections.concatenate([squares([place], side) for place, side in enumerate([5, 8, 16, 96])])
    sizes = one_image(truth, truth[1:]).sizes
    assert [(size.objects, size.ap50) for size in sizes.values()] == [(1, 0), (1, 1), (1, 1), (0, None), (1, 1)]


def test_errors_in_counts_cancel_in_the_bias_but_not_in_the_error():
    scores = score([squares(range(4))] * 2, [squares(range(5)), squares(range(1))], ["car"])
    assert (scores.count_bias, scores.count_error) == (-2 / 8, 2)
    assert (scores.classes["car"].count_bias, scores.classes["car"].count_error) == (-2 / 8, 2)


def test_only_labelled_ground_is_scored_and_measured():
    dataset = dataset_of(squares([0]), shapely.box(0, 0, 500, 1000))
    scores = score_dataset(dataset, [squares([0, 3, 7, 8])], area_km2=4)
    assert (scores.false_alarms, scores.false_alarms_per_megapixel, scores.false_alarms_per_km2) == (1, 2, 0.25)


def test_a_scene_of_100_000_objects_needs_no_matrix_of_pairs():
    corners = np.mgrid[:400, :250].reshape(2, -1).T * 12.0
    truth = Detections(np.hstack([corners, corners + 12]))
    tracemalloc.start()
    scores = one_image(truth, truth.moved(offset=1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scores.map50, scores.map) == (1, 0.5)
    assert peak < 200e6


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        ([squares([0], labels=[3])], "class 3"),
        ([squares([0], scores=[np.nan])], "not finite"),
        ([Detections([[0, 0, np.inf, 5]])], "not finite"),
        ([], "one of each per image"),
    ],
)
def test_faulty_detections_are_refused(found, cause):
    with pytest.raises(SkyspotError, match=cause):
        score([squares([0])], found, ["car"])


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"name": "kitti"}, "voc07"),
        ({"max_detections": 0}, "1 or more"),
        ({"name": "coco", "points": True}, "distance"),
    ],
)
def test_impossible_protocols_are_refused(choice, cause):
    with pytest.raises(SkyspotError, match=cause):
        choose_protocol(**choice)


def test_scoring_imports_no_torch():
    check = "import sys, skyspot.api.evaluate, skyspot.scoring.significance; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
