"""How PyTorch's runtime serves a GPU, as far as a CPU can show it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import tiny_info, tiny_network

from skyspot.errors import SkyspotError
from skyspot.nn import runtime as module
from skyspot.nn.network import Network
from skyspot.nn.runtime import TorchRuntime
from skyspot.spec.architecture import ARCHITECTURES

TILES = [np.random.default_rng(n).integers(0, 256, (64, 96 if n == 2 else 64, 3), dtype=np.uint8) for n in range(5)]


@pytest.fixture
def runtime(monkeypatch):
    for name in ("devices", "runtime"):
        monkeypatch.setattr(f"skyspot.nn.{name}.compute_type", lambda _: torch.float32)
    return TorchRuntime(tiny_network(tiny_info()), torch.device("cpu"))


def run_together(runtime, room):
    """Queue all tiles while the device is busy. Gives their outputs, and the size of each batch that was tried."""
    sizes, busy = [], threading.Event()

    def note(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > room:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GB)")

    runtime._network.register_forward_pre_hook(note)
    runtime._engine.submit(busy.wait, 60)
    with ThreadPoolExecutor(len(TILES)) as callers:
        answers = []
        for tile in TILES:
            answers.append(callers.submit(runtime, tile))
            while len(runtime._waiting) < len(answers) and not answers[-1].done():
                time.sleep(0.001)
        busy.set()
    return [answer.result() for answer in answers], sizes


@pytest.mark.parametrize(("room", "batches"), [(9, [4, 1]), (3, [4, 2, 2, 1])])
def test_waiting_tiles_of_one_size_run_together_as_far_as_memory_allows(runtime, room, batches):
    alone = [runtime(tile) for tile in TILES]
    together, sizes = run_together(runtime, room)
    assert sizes == batches
    for (boxes, scores), (expected_boxes, expected_scores) in zip(together, alone, strict=True):
        np.testing.assert_allclose(boxes, expected_boxes, atol=0.01)
        np.testing.assert_allclose(scores, expected_scores, atol=1e-5)


def test_a_batch_holds_no_more_than_its_pixels(monkeypatch):
    monkeypatch.setattr(module, "BATCH_PIXELS", 3 * 64**2)
    assert run_together(TorchRuntime(tiny_network(tiny_info()), torch.device("cpu")), room=9)[1] == [3, 1, 1]


def test_no_room_for_one_tile_is_an_error(runtime):
    with pytest.raises(SkyspotError, match="smaller --tile"):
        run_together(runtime, room=0)


def test_only_slots_that_reach_the_score_or_are_not_a_number_leave_the_device(runtime):
    boxes, scores = runtime(TILES[0])
    least = float(np.quantile(scores, 0.9))
    wanted = (scores >= least).any(axis=1)
    np.testing.assert_equal(runtime.above(TILES[0], least), (boxes[wanted], scores[wanted]))
    assert np.isnan(runtime.above(np.full((64, 64, 3), np.nan, np.float32), 1)[1]).any()


@pytest.mark.parametrize("name", ["skyspot-s", "yolov7-tiny-improved", "yolo-dcti-tiny"])
def test_a_moved_network_leaves_no_tensor_on_the_cpu(name):
    network, levels = Network(ARCHITECTURES[name], 2).to("meta"), torch.empty(2, 3, 64, 64, device="meta")
    for form in (network, network.fused()):
        assert all(output.is_meta for output in form.decode(form(levels)))
