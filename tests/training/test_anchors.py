import numpy as np
import pytest
import torch

from skyspot.spec.architecture import ARCHITECTURES
from skyspot.training.anchors import anchor_fit, fit_anchors

TINY = ARCHITECTURES["yolov7-tiny"]


def sizes_around(side_px):
    return side_px * np.random.default_rng(0).lognormal(0, 0.3, (300, 2))


def mean_fit(sizes, architecture):
    return anchor_fit(torch.tensor(sizes), torch.tensor(architecture.anchors_px)).amax(1).mean()


def test_anchors_out_of_reach_are_refitted_in_order_of_area_and_reproducibly():
    sizes = sizes_around(4)
    fitted = fit_anchors(sizes, TINY)
    areas = [width * height for width, height in fitted.anchors]
    assert areas == sorted(areas)
    assert mean_fit(sizes, fitted) > 0.8
    assert fitted == fit_anchors(sizes, TINY)


def test_anchors_within_reach_stay_unless_forced():
    sizes = sizes_around(30)
    assert fit_anchors(sizes, TINY) == TINY
    assert mean_fit(sizes, fit_anchors(sizes, TINY, force=True)) > mean_fit(sizes, TINY) + 0.1


@pytest.mark.parametrize("count", [1, 3, 50])
def test_objects_of_one_size(count):
    assert set(fit_anchors(np.full((count, 2), 15.0), TINY, force=True).anchors) == {(15, 15)}


def test_objects_that_fit_no_anchor_are_counted(caplog):
    fit_anchors(np.vstack([sizes_around(30), [[1, 0], [1, 1]]]), TINY)
    assert "2 of 302 objects fit no anchor" in caplog.text


def test_nothing_to_fit():
    assert fit_anchors(np.empty((0, 2)), TINY, force=True) == TINY
    assert fit_anchors(sizes_around(4), ARCHITECTURES["skyspot-s"], force=True) == ARCHITECTURES["skyspot-s"]
