from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import shapely
from models import tiny_input
from rasters import write_raster

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import ReadOptions
from skyspot.geometry import NO_CLASS, Detections, Flag
from skyspot.sampling.store import Store
from skyspot.spec.settings import FalseAlarm
from skyspot.training.false_alarms import search_for_false_alarms

LABELLED, IGNORED, UNLABELLED_GROUND = (120, 120, 150, 150), (300, 200, 330, 230), (10, 10, 40, 40)
DECOYS = [(200, 150, 230, 180), (1300, 300, 1330, 330)]


def find_bright_squares(pixels, min_score):
    x, y, width, height, _ = cv2.connectedComponentsWithStats(np.uint8(pixels[..., 0] > 100))[2][1:].T
    return Detections(np.column_stack([x, y, x + width, y + height]), np.full(len(x), 0.8))


@pytest.fixture
def search(tmp_path):
    pixels = np.full((400, 1600, 3), 20, np.uint8)
    for x1, y1, x2, y2 in (LABELLED, IGNORED, UNLABELLED_GROUND, *DECOYS):
        pixels[y1:y2, x1:x2] = 220
    write_raster(tmp_path / "scene.tif", pixels)
    objects = Detections([LABELLED, IGNORED], labels=[0, NO_CLASS], flags=[0, Flag.IGNORE_REGION])
    image = LabelledImage("scene.tif", tmp_path / "scene.tif", 1600, 400, objects, shapely.box(100, 100, 1600, 400))
    finder = SimpleNamespace(predict=find_bright_squares)
    with Store(Dataset(("a",), (image,), "csv"), tiny_input(), ReadOptions(), 100) as store:
        yield lambda earlier, pixels: search_for_false_alarms(finder, store, earlier, pixels, np.random.default_rng(0))


def test_only_what_lies_on_labelled_background_is_a_false_alarm(search):
    assert sorted(alarm.box for alarm in search([], np.inf)) == DECOYS


def test_a_short_search_renews_one_window_and_keeps_the_alarms_elsewhere(search):
    mended = [(500, 300, 520, 320), (1500, 300, 1520, 320)]
    boxes = {alarm.box for alarm in search([FalseAlarm(0, box, 1) for box in mended], 1)}
    assert boxes in ({DECOYS[0], mended[1]}, {DECOYS[1], mended[0]})
