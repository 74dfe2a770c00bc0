import math

import numpy as np
import pytest
from scipy.stats import ttest_ind

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.scoring.intervals import bootstrap, paired_bootstrap
from skyspot.scoring.protocols import PROTOCOLS
from skyspot.scoring.scores import score
from skyspot.scoring.significance import paired_t_test, welch_t_test

# AP50 by class of YOLOv7 and of the improved model: Tables 5 and 6 of Zhao et al. (2024).
DIOR = (
    "98.4 93.7 95.9 92.3 58.9 93.3 77.8 96.0 90.1 89.6 91.5 76.7 73.1 95.2 95.7 90.7 97.0 72.7 72.0 94.4",
    "99.1 96.3 96.8 94.6 66.3 97.4 87.2 96.8 94.2 91.6 94.7 83.8 81.9 95.1 97.5 93.3 98.1 82.3 78.9 97.8",
)
DOTA = (
    "74.1 87.5 94.0 79.6 89.2 87.1 73.3 70.6 95.3 65.1 80.7 63.9 73.1 50.4 49.2",
    "77.5 90.4 94.7 80.6 94.6 88.2 78.7 76.9 95.6 72.1 83.2 69.4 79.8 59.6 70.4",
)


@pytest.mark.parametrize(("rows", "t", "p"), [(DIOR, -5.629211, 0.000020), (DOTA, -3.929775, 0.001511)])
def test_zhaos_table_7(rows, t, p):
    assert paired_t_test(*([float(value) for value in row.split()] for row in rows)) == pytest.approx((t, p), abs=5e-7)


def test_the_t_test_at_its_edges():
    assert paired_t_test([1, 2], [1, 2]) == (0, 1)
    assert paired_t_test([1, 2], [2, 3]) == (-math.inf, 0)
    assert paired_t_test([1, 2, None, 4], [2, 5, 3, math.nan]) == paired_t_test([1, 2], [2, 5])
    assert np.isnan(paired_t_test([1], [2])).all()
    with pytest.raises(SkyspotError, match="lists of 1 and 2"):
        paired_t_test([1], [1, 2])


@pytest.mark.filterwarnings("error")
def test_welchs_test_equals_scipys_and_is_quiet_at_its_edges():
    a, b = [0.81, 0.84, 0.8], [0.7, 0.79, 0.75, 0.82]
    assert welch_t_test(a, b) == pytest.approx(tuple(ttest_ind(a, b, equal_var=False)))
    assert welch_t_test([0, 0], [0, 0]) == (0, 1)
    assert np.isnan(welch_t_test([0.8], b)).all()


def survey(images, objects=6, seed=0):
    rng = np.random.default_rng(seed)
    truth, found = [], []
    for _ in range(images):
        corners = rng.uniform(0, 1000, (objects, 2))
        labels = Detections(np.hstack([corners, corners + 20]), labels=rng.integers(2, size=objects))
        truth.append(labels)
        found.append(Detections(labels.boxes + rng.normal(0, 2.5, (objects, 4)), rng.random(objects), labels.labels))
    return truth, found


@pytest.mark.parametrize("name", ["default", "voc07", "voc12"])
def test_the_interval_is_that_of_scoring_each_resample_afresh(name):
    truth, found = survey(12)
    draws = np.random.default_rng(3).integers(12, size=(60, 12), dtype=np.int32)
    fresh = [score([truth[i] for i in draw], [found[i] for i in draw], "ab", PROTOCOLS[name]) for draw in draws]
    interval = bootstrap(score(truth, found, "ab", PROTOCOLS[name]), resamples=60, seed=3)
    assert interval.map50 == pytest.approx(np.quantile([scores.map50 for scores in fresh], [0.025, 0.975]))
    if name == "default":
        assert interval.map == pytest.approx(np.quantile([scores.map for scores in fresh], [0.025, 0.975]))
    else:
        assert interval.map is None


def test_the_interval_is_seeded():
    scores = score(*survey(12), "ab")
    assert bootstrap(scores, resamples=50) == bootstrap(scores, resamples=50) != bootstrap(scores, resamples=50, seed=1)


def test_one_scene_is_resampled_by_blocks_of_ground():
    scores = score(*survey(1, objects=300), "ab")
    interval = bootstrap(scores, resamples=200)
    assert interval.unit == "blocks"
    assert scores.map50 - 0.2 < interval.map50[0] < scores.map50 < interval.map50[1] < scores.map50 + 0.2


@pytest.mark.parametrize("objects", [0, 1])
def test_objects_in_one_place_give_no_interval(objects):
    assert bootstrap(score(*survey(1, objects), "ab")) is None


def test_a_model_that_finds_nothing_has_an_interval_of_zero():
    assert bootstrap(score(survey(12)[0], [Detections()] * 12, "ab"), resamples=20).map50 == (0, 0)


def test_pairing_shows_a_difference_that_separate_intervals_hide():
    truth, found = survey(40)
    a, b = score(truth, found, "ab"), score(truth, [d[1:] if i % 4 == 0 else d for i, d in enumerate(found)], "ab")
    assert bootstrap(a, resamples=200).map50[0] < b.map50
    assert 0 < paired_bootstrap(a, b, resamples=200).map50[0] < a.map50 - b.map50
    assert paired_bootstrap(a, a, resamples=20).map == (0, 0)


def test_scores_on_different_images_cannot_be_paired():
    with pytest.raises(SkyspotError, match="same images"):
        paired_bootstrap(score(*survey(12), "ab"), score(*survey(12, seed=1), "ab"))
