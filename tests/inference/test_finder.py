import itertools
import threading
from pathlib import Path

import numpy as np
import pytest
import shapely
from blobs import BlobRuntime, blob_info, in_order, paint, scattered
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.imagery import open_scene
from skyspot.inference.datasets import find_in_dataset
from skyspot.inference.finder import Finder
from skyspot.inference.plan import LARGEST_TILE_PX, overlap_for, plan_windows
from skyspot.inference.workers import QUEUED_PER_THREAD, Workers
from skyspot.spec.architecture import ARCHITECTURES, Architecture
from skyspot.spec.metadata import ObjectSizes


class Scripted:
    """A runtime that gives each tile the next of its answers."""

    streams = 1

    def __init__(self, *answers):
        self.answers = iter(answers)

    def __call__(self, levels):
        return tuple(np.array(part, np.float32) for part in next(self.answers))


def find(runtime, pixels, info=None, min_score=0.5, **options):
    return Finder(runtime, info or blob_info()).find(open_scene(pixels), min_score=min_score, **options)


def dataset_of(folder, boxes, areas):
    images = []
    for number, (own, area) in enumerate(zip(boxes, areas, strict=True)):
        path = folder / f"{number}.png"
        Image.fromarray(paint(200, 150, own)).save(path)
        images.append(LabelledImage(path.name, Path(path), 200, 150, area=area))
    return Dataset(("ship", "plane"), tuple(images), "coco")


@given(length=st.integers(1, 200_000), overlap_px=st.integers(0, 700))
def test_fitted_tiles_are_equal_overlap_enough_and_waste_little(length, overlap_px):
    (row,) = plan_windows(length, 100, None, overlap_px, cell_px=32)
    (side,) = {32 * -(-window.width // 32) for window in row}
    assert (row[0].x, row[-1].x + row[-1].width) == (0, length)
    assert side <= LARGEST_TILE_PX
    assert all(left.x + side - right.x >= overlap_px for left, right in itertools.pairwise(row))
    assert len(row) * side < length + (len(row) - 1) * overlap_px + 64 * len(row)


@given(length=st.integers(1, 20_000), tile_px=st.none() | st.integers(192, 2000), overlap_px=st.integers(0, 160))
def test_a_networks_tiles_keep_to_its_cells_whatever_the_grid(length, tile_px, overlap_px):
    (row,) = plan_windows(length, 100, tile_px, overlap_px, cell_px=32)
    assert all(window.x % 32 == 0 and window.width <= (tile_px or LARGEST_TILE_PX) for window in row)
    assert all(left.x + left.width - right.x >= overlap_px for left, right in itertools.pairwise(row))
    assert row[-1].x + row[-1].width == length


def test_the_overlap_follows_the_objects_and_leaves_room_in_the_tile():
    small, large = (ObjectSizes(smallest=4, median=side / 3, p99=side, largest=2 * side) for side in (40, 300))
    assert (overlap_for(small, None), overlap_for(large, None)) == (40, 150)
    assert overlap_for(large, 128) <= 64


def test_a_small_image_is_one_tile_padded_for_the_network():
    runtime = BlobRuntime()
    found = find(runtime, paint(1000, 700, [[980, 680, 1000, 700]]))
    assert runtime.shapes == [(704, 1024)]
    assert found.boxes.tolist() == [[980, 680, 1000, 700]]


def test_a_large_scene_gives_each_object_once_from_tiles_of_one_shape():
    runtime, boxes = BlobRuntime(), scattered(LARGEST_TILE_PX + 300, LARGEST_TILE_PX + 100)
    found = find(runtime, paint(LARGEST_TILE_PX + 300, LARGEST_TILE_PX + 100, boxes))
    assert len(runtime.shapes) == 4
    assert len(set(runtime.shapes)) == 1
    assert in_order(found.boxes) == in_order(boxes)


def test_boxes_and_the_area_are_in_scene_pixels_whatever_the_working_scale():
    pixels = paint(800, 600, [[100, 100, 140, 160], [600, 400, 660, 440]])
    found = find(BlobRuntime(), pixels, blob_info(scale=0.5), tile_px=128, area=shapely.box(500, 300, 800, 600))
    np.testing.assert_allclose(found.boxes, [[600, 400, 660, 440]], atol=1)


def test_the_threshold_applies_after_merging():
    """The faint half of a long object still lengthens it."""
    runtime = Scripted(([[60, 20, 128, 50]], [[0.9, 0]]), ([[0, 20, 80, 50]], [[0.3, 0]]))
    found = find(runtime, paint(224, 64, []), tile_px=128, overlap_px=32)
    assert found.boxes.tolist() == [[60, 20, 176, 50]]


def test_each_class_of_a_slot_is_a_candidate_and_duplicates_are_suppressed():
    runtime = Scripted(([[10, 10, 30, 30], [11, 10, 31, 30], [70, 70, 90, 90]], [[0.9, 0.6], [0.8, 0], [0.9, 0]]))
    found = find(runtime, paint(40, 40, []))
    assert (found.boxes.tolist(), found.labels.tolist()) == ([[10, 10, 30, 30]] * 2, [0, 1])


def test_a_broken_model_is_not_taken_to_have_found_nothing():
    with pytest.raises(SkyspotError, match="not a number"):
        find(Scripted(([[10, 10, 30, 30]], [[np.nan, np.nan]])), paint(64, 64, []))


def test_a_model_that_depends_on_the_tile_size_gets_its_own(caplog):
    runtime, info = BlobRuntime(), blob_info(architecture=Architecture(neck_block="cot", cot_form="global"))
    find(runtime, paint(300, 300, []), info)
    assert set(runtime.shapes) == {(128, 128)}
    find(runtime, paint(300, 300, []), info, tile_px=256)
    assert "tiles of 128 px" in caplog.text


def test_a_data_set_gives_one_table_for_each_image_within_its_labelled_ground(tmp_path):
    left, right = [10, 10, 30, 30], [150, 10, 170, 30]
    dataset = dataset_of(tmp_path, [[left], [], [left, right]], [None, None, shapely.box(100, 0, 200, 150)])
    found = find_in_dataset(Finder(BlobRuntime(), blob_info()), dataset)
    assert [part.boxes.tolist() for part in found] == [[left], [], [right]]


@pytest.mark.parametrize(("name", "scores"), [("skyspot-s", [0.02]), ("yolov7", [0.02, 0.002])])
def test_scoring_goes_lower_for_an_anchored_head(tmp_path, name, scores):
    runtime = Scripted(([[10, 10, 30, 30], [50, 50, 70, 70]], [[0.02, 0], [0.002, 0]]))
    finder = Finder(runtime, blob_info(architecture=ARCHITECTURES[name]))
    (found,) = find_in_dataset(finder, dataset_of(tmp_path, [[]], [None]))
    assert found.scores == pytest.approx(scores)


def test_small_images_keep_every_stream_busy(tmp_path):
    together = threading.Barrier(BlobRuntime.streams, timeout=20)

    class InPairs(BlobRuntime):
        def __call__(self, levels):
            together.wait()
            return super().__call__(levels)

    assert len(find_in_dataset(Finder(InPairs(), blob_info()), dataset_of(tmp_path, [[]] * 4, [None] * 4))) == 4


def test_reading_cannot_run_far_ahead():
    workers, go = Workers(1), threading.Event()
    queued = [workers.submit(go.wait) for _ in range(QUEUED_PER_THREAD)]
    threading.Timer(0.05, go.set).start()
    workers.submit(int)
    assert queued[0].done()
