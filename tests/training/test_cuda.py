"""What only a CUDA GPU can show. These skip without one."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from models import TINY, tiny_info, tiny_network
from training.toy_batches import draw_batches

from skyspot.nn.runtime import TorchRuntime
from skyspot.spec.recipe import Recipe
from skyspot.training.backward import Backward
from skyspot.training.launch import Place
from skyspot.training.learner import Learner
from skyspot.training.muon import Muon
from skyspot.training.team import Team

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

RECIPE = Recipe(crop_px=64, first_size=1, batch=4, scale=1, symmetries="all")
CPU, GPU = (Team(Place(), torch.device(name)) for name in ("cpu", "cuda:0"))
LOSSES = {
    "anchor-free": {},
    "yolov7": {"loss": "yolov7"},
    "zhao": {"loss": "zhao", "auxiliary": True},
    "oriented": {"oriented": True},
}


@pytest.fixture
def batches(tmp_path):
    return draw_batches(tmp_path, RECIPE, steps=8)


def compute_in(dtype, monkeypatch):
    for module in ("nn.devices", "nn.runtime", "training.backward"):
        monkeypatch.setattr(f"skyspot.{module}.compute_type", lambda _: dtype)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def flat(tensors):
    return torch.cat([tensor.detach().flatten().cpu() for tensor in tensors])


@pytest.mark.parametrize("changes", LOSSES.values(), ids=LOSSES)
def test_replayed_steps_give_the_cpus_losses_and_gradients(batches, monkeypatch, changes):
    compute_in(torch.float32, monkeypatch)
    network = tiny_network(tiny_info(architecture=TINY.changed(changes))).train()
    exact, replayed = Backward(network, CPU), Backward(copy.deepcopy(network).cuda(), GPU)
    for step, batch in enumerate(batches):
        batch = batch.padded_to(40) if step % 2 else batch  # two pairs of graphs take turns
        if "oriented" in changes:
            vars(batch)["angles"] = batch.boxes[..., 0] % 3
        assert replayed(batch) == pytest.approx(exact(batch), rel=1e-2)
        assert (flat(replayed.gradients) - flat(exact.gradients)).norm() < 0.05 * flat(exact.gradients).norm()
        exact.clear()
        replayed.clear()
    assert len(replayed._graphs._recordings) == 4


def test_replayed_muon_follows_the_cpus_as_the_rate_changes(monkeypatch):
    monkeypatch.setattr("skyspot.training.muon.has_bfloat16", lambda _: False)

    def moved(device):
        torch.manual_seed(0)
        kernels = [torch.nn.Parameter(torch.randn(outputs, 256, 3, 3).to(device)) for outputs in (8, 128)]
        before, optimizer = flat(kernels), Muon([{"params": kernels, "kernels": True}], (0.9, 0.99))
        for kernel in kernels:
            kernel.grad = torch.zeros_like(kernel)
        for step in range(12):
            optimizer.param_groups[0] |= {"lr": 0.002 * step, "steps_taken": step}
            for kernel in kernels:
                kernel.grad.copy_(torch.randn(kernel.shape))
            optimizer.step()
        return flat(kernels) - before

    assert (moved("cuda") - moved("cpu")).norm() < 0.01 * moved("cpu").norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_learns(batches, monkeypatch, caplog, dtype):
    compute_in(dtype, monkeypatch)
    learner = Learner(tiny_network(tiny_info()), RECIPE, GPU, pretrained=False)
    losses = [sum(learner.learn(batches[step % 2], 0.5).values()) for step in range(80)]
    assert 0 < losses[-2] < losses[0] / 2
    assert not caplog.text


def test_a_block_that_cannot_be_recorded_trains_and_scans_without_graphs(batches, caplog):
    network = tiny_network(tiny_info())
    network.neck.register_forward_pre_hook(
        lambda _, inputs: [maps.sum().item() for maps in inputs[0].values()] and None
    )
    learner = Learner(network, RECIPE, GPU, pretrained=False)
    assert all(learner.learn(batch, 0.1) for batch in batches)
    runtime = TorchRuntime(learner.average, GPU.device)
    np.testing.assert_equal([runtime(batches[0].pixels[0]) for _ in range(12)][-1], runtime(batches[0].pixels[0]))
    assert caplog.text.count("without CUDA graphs") == 2


def test_a_real_lack_of_memory_splits_the_batch(batches, caplog):
    network = tiny_network(tiny_info()).cuda()
    crop_bytes = torch.cuda.get_device_properties(0).total_memory // 3
    network.register_forward_pre_hook(lambda _, x: x[0].new_empty(len(x[0]), crop_bytes // 4).numel() and None)
    learner = Learner(network, RECIPE, GPU, pretrained=False)
    assert all(learner.learn(batch, 0.1) for batch in batches)
    assert "in 2 pieces" in caplog.text


def test_each_of_many_threads_gets_its_own_tiles_outputs(monkeypatch):
    compute_in(torch.float32, monkeypatch)
    network, rng = tiny_network(tiny_info()), np.random.default_rng(0)
    tiles = [rng.integers(0, 256, (64, 96 if index % 3 else 64, 3), np.uint8) for index in range(20)]
    expected, runtime = list(map(TorchRuntime(network, CPU.device), tiles)), TorchRuntime(network, GPU.device)
    with ThreadPoolExecutor(runtime.streams) as callers:
        found = list(callers.map(runtime, 30 * tiles))
    for (boxes, scores), (cpu_boxes, cpu_scores) in zip(found, 30 * expected, strict=True):
        np.testing.assert_allclose(boxes, cpu_boxes, atol=0.05)
        np.testing.assert_allclose(scores, cpu_scores, atol=1e-4)
    assert runtime._graphs._recordings
