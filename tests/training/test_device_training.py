"""What training does for a GPU, as far as a CPU can show it."""

import copy
import subprocess
import tempfile
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from models import TINY, tiny_info, tiny_input, tiny_network
from toy_data import write_squares

from skyspot.errors import SkyspotError
from skyspot.formats.options import DEFAULT_OPTIONS
from skyspot.formats.reading import read_dataset
from skyspot.formats.splits import Splits
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store
from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import FalseAlarm, Length
from skyspot.training import backward, crop_worker, feed, validation
from skyspot.training.batches import collate
from skyspot.training.budget import LEAST_FOR_INT8_S, Budget, Rehearsal
from skyspot.training.finish import calibration_crops, rehearse_export
from skyspot.training.launch import Place
from skyspot.training.learner import Learner
from skyspot.training.norm_statistics import NormStatistics
from skyspot.training.schedule import Clock
from skyspot.training.team import Team

RECIPE = Recipe(crop_px=64, first_size=1, batch=4, scale=1, symmetries="all")
ALONE = Team(Place(), torch.device("cpu"))


@pytest.fixture
def dataset(tmp_path):
    return read_dataset(write_squares(tmp_path / "data", images=6).parent, DEFAULT_OPTIONS)


@pytest.fixture
def sampler(dataset):
    """Three of its six images fit in the cache."""
    with Store(dataset, tiny_input(), DEFAULT_OPTIONS, cache_mb=0.2) as store:
        yield Sampler(store, RECIPE, seed=1)


@pytest.fixture
def workers(tmp_path, monkeypatch):
    """Allows two workers, with `tmp_path / "scratch"` for their files, and lists those that start."""
    started, popen = [], subprocess.Popen
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(feed, "MOST_WORKERS", 2)
    monkeypatch.setattr(feed.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    return started


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setattr("skyspot.nn.devices.compute_type", lambda _: torch.float32)


def test_workers_draw_the_same_batches_and_leave_nothing_behind(sampler, workers, tmp_path):
    with feed.open_feed(sampler, Place(), "cuda") as batches:
        for first, alarms in [(7, []), (12, [FalseAlarm(image, (0, 0, 8, 8), 1) for image in range(6)])]:
            batches.start(first, alarms)
            alone = Sampler(sampler.store, RECIPE, sampler.seed, alarms)
            for step, batch in enumerate(islice(batches, 5), first):
                np.testing.assert_equal(vars(batch), vars(collate(alone.batch(step))))
    assert [worker.poll() is not None for worker in workers] == [True, True]
    assert not list((tmp_path / "scratch").iterdir())


def test_a_workers_bad_image_or_its_death_is_an_error(sampler, workers, dataset):
    with feed.open_feed(sampler, Place(), "cuda") as batches:
        batches.start(0)
        dataset.images[-1].path.unlink()
        with pytest.raises(SkyspotError, match="scene5"):
            list(islice(batches, 50))
    with feed.open_feed(sampler, Place(), "cuda") as batches, pytest.raises(SkyspotError, match="has stopped"):
        batches.start(0)
        for worker in workers:
            worker.kill()
        next(batches)


def test_workers_map_the_cached_images_in_place_of_copying_them(sampler, tmp_path):
    assert list(sampler.store.fill()) == [True] * 3 + [False] * 3
    crop_worker.share_sampler(sampler, tmp_path)
    pixels = crop_worker.open_sampler(tmp_path).store.read(0, np.array([0, 0, 128, 128])).pixels
    assert not pixels.flags.writeable
    assert pixels.tobytes() in (tmp_path / crop_worker.ARRAYS).read_bytes()


def with_room_for(crops, network):
    def refuse(_, inputs):
        if len(inputs[0]) > crops:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(refuse)
    return network


def gradient(network):
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters()])


@pytest.mark.parametrize("changes", [{}, {"loss": "yolov7"}], ids=["anchor-free", "anchored"])
def test_a_batch_that_does_not_fit_runs_in_pieces_to_the_same_gradient(sampler, float32, caplog, changes):
    whole = tiny_network(tiny_info(architecture=TINY.changed(changes)))
    cramped, batch = with_room_for(2, copy.deepcopy(whole)), collate([*np.repeat(sampler.batch(0)[:2], 2)])
    expected, losses = (backward.Backward(network, ALONE)(batch) for network in (whole, cramped))
    assert "in 2 pieces" in caplog.text
    assert losses == pytest.approx(expected, rel=1e-3)
    assert (gradient(cramped) - gradient(whole)).norm() < 1e-3 * gradient(whole).norm()


def test_no_room_for_one_crop_is_an_error(sampler):
    with pytest.raises(SkyspotError, match="too little memory for one crop"):
        backward.Backward(with_room_for(0, tiny_network(tiny_info())), ALONE)(collate(sampler.batch(0)))


def test_statistics_forget_their_start_at_once_and_then_slow_to_the_layers_own_pace():
    norm = torch.nn.BatchNorm2d(1, momentum=0.6)
    statistics, means = NormStatistics(norm), []
    for step, level in enumerate([10.0, 0.0, 0.0]):
        with statistics.updating(step):
            norm(torch.full((2, 1, 2, 2), level))
        means.append(norm.running_mean.item())
    assert means == pytest.approx([10, 10 * (1 - 0.5**0.5), 10 * (1 - 0.5**0.5) * 0.4])


def test_a_step_whose_scaled_gradients_overflow_changes_no_weight(sampler, monkeypatch):
    for module in ("nn.devices", "training.backward"):
        monkeypatch.setattr(f"skyspot.{module}.compute_type", lambda _: torch.float16)
    learner, batch = Learner(tiny_network(tiny_info()), RECIPE, ALONE, False), collate(sampler.batch(0)[:2])

    def moves():
        before = torch.nn.utils.parameters_to_vector(p.contiguous() for p in learner.network.parameters())
        learner.learn(batch, 1)
        return not before.equal(
            torch.nn.utils.parameters_to_vector(p.contiguous() for p in learner.network.parameters())
        )

    learner._backward.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-40)
    assert [moves(), moves()] == [False, True]


def test_after_a_gpu_time_is_kept_back_to_validate_8_bits_on_the_cpu(sampler, dataset):
    info = tiny_info()
    assert rehearse_export(tiny_network(info), info, torch.device("cuda"), int8=True).cpu_pixel_s > 0

    def planned(cpu_s):
        budget = Budget(Clock(Length(minutes=60), 0), sampler, Splits(dataset, dataset, dataset, ""), DEFAULT_OPTIONS)
        budget.note_rehearsal(Rehearsal(1, cpu_s / (6 * 128**2)))
        return budget.plan(0.01, None), budget.clock.reserve_s

    assert planned(50)[1] - planned(10)[1] == pytest.approx(40, abs=0.1)
    assert planned(10)[1] - planned(0)[1] == pytest.approx(10 - LEAST_FOR_INT8_S, abs=0.1)
    assert planned(500)[0] < planned(50)[0] == 1


def test_the_time_kept_back_grows_with_the_pixels_that_scan_zoom_adds(sampler, dataset):
    def reserve_s(scan_zoom):
        zoomed = Sampler(sampler.store, RECIPE.model_copy(update={"scan_zoom": scan_zoom}), seed=1)
        budget = Budget(Clock(Length(minutes=60), 0), zoomed, Splits(dataset, dataset, dataset, ""), DEFAULT_OPTIONS)
        budget.note_rehearsal(Rehearsal(1, 10 / (6 * 128**2)))
        return budget.clock.reserve_s

    assert reserve_s(2) - reserve_s(1) == pytest.approx(30, abs=0.1)


@pytest.mark.parametrize(
    ("keep", "done", "every"),
    [("last", 0, 1 / 2), ("best", 0, 1 / 4), ("last", 0.8, 0.1)],
    ids=["last", "best", "resumed"],
)
def test_a_run_validates_midway_as_often_as_pays_and_at_least_once(sampler, dataset, keep, done, every):
    sampler = Sampler(sampler.store, RECIPE.model_copy(update={"keep": keep}), seed=1)
    budget = Budget(Clock(Length(minutes=10), 0), sampler, Splits(dataset, dataset, dataset, ""), DEFAULT_OPTIONS)
    budget.note_rehearsal(Rehearsal(1, opening_s=1))
    budget.plan(0.9, None, done)  # a validation then takes 1.8 s
    assert budget.validate_every == pytest.approx(every)
    assert not budget.only_times_validation


@pytest.mark.parametrize("crop_px", [64, 160])
def test_calibration_crops_are_the_imagery_itself_around_objects(sampler, crop_px):
    store = sampler.store
    scenes = np.stack([store.read(index, extent).pixels for index, extent in enumerate(store.extents)])
    crops, side = calibration_crops(store, crop_px), min(crop_px, 128)
    assert len(crops) == len(store.targets)
    for crop in crops:
        assert crop.shape == (crop_px, crop_px, 3) and crop.max() > 200
        places = np.argwhere((scenes == crop[0, 0]).all(axis=3))
        assert any(np.array_equal(scenes[n, y : y + side, x : x + side], crop[:side, :side]) for n, y, x in places)


def test_a_validations_time_is_learnt_from_a_part_of_it(dataset, monkeypatch):
    now = [0]

    def a_second_each(levels):
        now[0] += 1
        return np.zeros((0, 4), np.float32), np.zeros((0, 2), np.float32)

    a_second_each.streams = 1
    monkeypatch.setattr(validation, "time", SimpleNamespace(monotonic=lambda: now[0]))
    validator = validation.Validator(dataset, DEFAULT_OPTIONS)
    validator.time_on_part(a_second_each, tiny_info())
    assert (now[0], validator.expected_s) == (1, 6)
