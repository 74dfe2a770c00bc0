import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from itertools import groupby

import numpy as np
import pytest
import torch
from PIL import Image
from toy_data import QUICK, as_flags, write_squares

import skyspot
from skyspot.formats.trained_on import record_training
from skyspot.nn.weights import read_tensors
from skyspot.sampling.sampler import Sampler
from skyspot.spec.architecture import ARCHITECTURES, Architecture
from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import FalseAlarm
from skyspot.training import backward, budget, feed, learner, run
from skyspot.training.data import read_splits
from skyspot.training.job import Job
from skyspot.training.plan import plan_strides

ANCHORED = QUICK | {"loss": "yolov7", "accumulate": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_squares(tmp_path_factory.mktemp("squares")).parent


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    return out, skyspot.train(data, out, epochs=40, settings=QUICK | {"quantize": True})


def weights(folder):
    return read_tensors(folder / "model.safetensors")[0]


def equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def stop_after(fraction):
    """A `Progress` that presses Ctrl-C once."""
    pressed = []

    def progress(description, done):
        if done >= fraction and not pressed:
            pressed.append(done)
            signal.raise_signal(signal.SIGINT)

    return progress


def test_a_run_learns_and_reports_what_evaluate_finds(data, trained):
    out, detector = trained
    reported = json.loads((out / "scores.json").read_text())
    evaluation = skyspot.evaluate(data, out)
    assert evaluation.scores.images == 2  # the others were trained on
    assert evaluation.scores.map50 == pytest.approx(reported["map50"]) == pytest.approx(1, abs=0.05)
    assert detector.info.min_score == reported["best_score"]
    with (out / "history.csv").open() as file:
        history = list(csv.DictReader(file))
    assert int(history[-1]["step"]) == 160  # 8 images of 4 crops each, 8 crops to a step
    assert float(history[-1]["box_loss"]) < float(history[0]["box_loss"]) / 2


def test_scan_zoom_changes_how_a_model_scans_and_not_what_it_learns(data, tmp_path):
    plain = skyspot.train(data, tmp_path / "plain", epochs=2, settings=QUICK).info
    skyspot.train(data, tmp_path / "zoomed", epochs=1, settings=QUICK | {"scan_zoom": 1.5})
    resumed = skyspot.train(data, tmp_path / "zoomed", epochs=2, resume=True).info
    zoomed = skyspot.train(data, tmp_path / "straight", epochs=2, settings=QUICK | {"scan_zoom": 1.5}).info
    assert zoomed.input.scale == resumed.input.scale == 1.5 * plain.input.scale
    assert zoomed.object_sizes_px.p99 == 1.5 * plain.object_sizes_px.p99
    assert equal(weights(tmp_path / "plain"), weights(tmp_path / "straight"))


def test_a_path_an_array_and_a_pil_image_give_equal_boxes(tmp_path, trained):
    pixels = np.full((100, 150, 3), 90, np.uint8)
    pixels[20:40, 30:50], pixels[60:80, 100:120] = (220, 40, 40), (40, 40, 220)
    Image.fromarray(pixels).save(tmp_path / "new.png")
    detector = trained[1]
    by_path, *others = map(detector.detect, (tmp_path / "new.png", pixels, Image.fromarray(pixels)))
    best = {detector.classes[label]: box for label, box in zip(by_path.labels, by_path.boxes, strict=True)}
    assert best["red"] == pytest.approx([30, 20, 50, 40], abs=3)
    assert best["blue"] == pytest.approx([100, 60, 120, 80], abs=3)
    assert all(np.array_equal(found.boxes, by_path.boxes) for found in others)


@pytest.mark.parametrize(
    "imagery",
    [
        {"ground": (1000,), "paints": {"faint": (1020,)}, "noise": 2, "dtype": "uint16"},
        {"ground": (90, 90, 90, 60), "paints": {"infrared": (90, 90, 90, 200)}, "dtype": "uint8"},
    ],
    ids=["faint 16-bit objects", "objects in the fourth band alone"],
)
def test_objects_that_a_conversion_to_rgb_would_lose_are_learnt(tmp_path, imagery):
    data = write_squares(tmp_path / "data", **imagery).parent
    skyspot.train(data, tmp_path / "run", epochs=30, settings=QUICK)
    assert skyspot.evaluate(data, tmp_path / "run").scores.map50 > 0.9


def test_an_interrupted_run_is_usable_and_resumes_to_equal_weights(data, tmp_path):
    skyspot.train(data, tmp_path / "straight", epochs=4, settings=ANCHORED, seed=3)
    with pytest.raises(KeyboardInterrupt):
        skyspot.train(data, tmp_path / "halves", epochs=4, settings=ANCHORED, seed=3, progress=stop_after(0.4))
    halfway = skyspot.load(tmp_path / "halves" / "model.onnx")
    assert halfway.info.architecture.anchors is not None
    assert not equal(weights(tmp_path / "straight"), weights(tmp_path / "halves"))

    moved = shutil.move(tmp_path / "halves", tmp_path / "moved")
    skyspot.train(data, moved, resume=True)
    assert equal(weights(tmp_path / "straight"), weights(moved))


def test_crops_start_small_unless_from_weights_and_grow_alike_across_a_resume(data, tmp_path, monkeypatch):
    sides, learn = [], learner.Learner.learn
    monkeypatch.setattr(
        learner.Learner, "learn", lambda *given: sides.append(given[1].pixels.shape[1]) or learn(*given)
    )
    options = {"epochs": 6, "settings": QUICK | {"scale": 1.25, "crop_px": 160, "batch": 2}}
    skyspot.train(data, tmp_path / "straight", **options)
    assert [side for side, _ in groupby(sides)] == [160, 128, 160]  # the first few are timed

    with pytest.raises(KeyboardInterrupt):
        skyspot.train(data, tmp_path / "halves", **options, progress=stop_after(0.35))
    assert sides[-1] == 128
    skyspot.train(data, tmp_path / "halves", resume=True)
    assert equal(weights(tmp_path / "straight"), weights(tmp_path / "halves"))

    sides.clear()
    skyspot.train(data, tmp_path / "tuned", weights=tmp_path / "straight", **options)
    assert set(sides) == {160}


def test_false_alarms_reach_the_crops_and_outlast_a_resume(data, tmp_path, monkeypatch):
    alarms, searches, fed = [FalseAlarm(0, (0, 0, 8, 8), 1.0)], [], []
    monkeypatch.setattr(run, "search_for_false_alarms", lambda *arguments: searches.append(arguments) or alarms)
    monkeypatch.setattr(feed, "Sampler", lambda *arguments: fed.append(arguments[3]) or Sampler(*arguments))
    with pytest.raises(KeyboardInterrupt):
        skyspot.train(data, tmp_path, epochs=5, settings=QUICK, progress=stop_after(0.3))
    assert fed == [[], alarms]
    skyspot.train(data, tmp_path, resume=True)
    assert fed[2] == alarms
    assert len(searches) == 3


def test_a_run_killed_twice_once_while_saving_resumes_from_whole_checkpoints(data, tmp_path):
    script = """
import os, pathlib, sys
from skyspot.cli.app import main
from skyspot.training import run
run.CHECKPOINT_EVERY_S = 0
save, saves, torn = pathlib.Path.write_bytes, [], sys.argv.pop(1) == "torn"
def save_then_die(path, content):
    saves.append(path.name)
    if saves.count("state.safetensors") < 3:
        return save(path, content)
    if torn:
        save(path, content[:1000])
    os._exit(9)
pathlib.Path.write_bytes = save_then_die
main()
"""
    command = ["train", data, "-o", tmp_path / "killed", "--epochs=3", "--resume", *as_flags(QUICK)]
    first, second = (
        subprocess.run([sys.executable, "-c", script, how, *command], capture_output=True, text=True)
        for how in ("torn", "clean")
    )
    assert (first.returncode, second.returncode) == (9, 9)
    assert "Resuming at step 2," in second.stderr
    skyspot.train(data, tmp_path / "killed", resume=True)
    skyspot.train(data, tmp_path / "straight", epochs=3, settings=QUICK)
    assert equal(weights(tmp_path / "straight"), weights(tmp_path / "killed"))
    assert not list((tmp_path / "killed").glob(".*"))


@pytest.mark.parametrize("short", [False, True], ids=["with interim validations", "too short for them"])
def test_minutes_bound_the_whole_run(data, tmp_path, monkeypatch, caplog, short):
    """On a clock that only steps and validations move, so that the machine's speed plays no part."""
    now = [1.0]

    def taking(seconds, function):
        def timed(*args, **kwargs):
            now[0] += seconds
            return function(*args, **kwargs)

        return timed

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(learner.Learner, "learn", taking(2, learner.Learner.learn))
    monkeypatch.setattr("skyspot.training.validation.score_dataset", taking(0.5, skyspot.scoring.scenes.score_dataset))
    if short:
        monkeypatch.setitem(budget.INTERIM_VALIDATION_SHARES, "last", 0)
        monkeypatch.setattr(budget, "WORTH_TIMING_A_PART_S", 0)
        monkeypatch.setattr(budget, "TIMED_ONE_IN", 0)  # two scenes then count as enough to time a part of
    with caplog.at_level("INFO"):
        skyspot.train(data, tmp_path / "run", minutes=2, settings=QUICK)
    assert 110 < now[0] - 1 <= 120
    assert ("validation mAP50" in caplog.text) != short


def test_weights_carry_over_by_class_name_and_their_images_stay_unscored(data, trained, tmp_path, caplog):
    other = write_squares(tmp_path / "other", paints={"green": (40, 220, 40), "red": (220, 40, 40)}, seed=1).parent
    with caplog.at_level("INFO"):
        skyspot.train(
            other,
            tmp_path / "run",
            epochs=1,
            weights=trained[0],
            settings={"crop_px": 64, "scale": 1, "rate": 1e-5, "quantize": False},
        )
    assert "Classes kept: red. Classes that start afresh: green." in caplog.text
    evaluation = skyspot.evaluate(data, tmp_path / "run")
    assert evaluation.scores.images == 2
    assert evaluation.scores.classes["red"].ap50 > 0.9


def test_a_recipe_reports_on_its_test_part_and_says_when_its_first_stage_is_missing(data, tmp_path, caplog):
    small = QUICK | {"head": "light", "tile_px": 96, "tile_overlap_px": 64}
    skyspot.train(data, tmp_path / "run", epochs=1, recipe="zhao-dota", model="yolov7-tiny", settings=small)
    assert "trained on COCO" in caplog.text
    reported = json.loads((tmp_path / "run" / "scores.json").read_text())
    assert (reported["split"], reported["on_tiles"], reported["images"]) == ("test", True, 2 * 4)


def test_a_lasting_nan_stops_the_run_and_names_the_images(data, tmp_path, monkeypatch):
    monkeypatch.setattr(backward, "build_criterion", lambda _: lambda raw, _: {"box": raw.classes.sum() * torch.nan})
    with pytest.raises(skyspot.SkyspotError, match=r"not been finite.*scene\d\.tif"):
        skyspot.train(data, tmp_path / "run", epochs=5, settings=QUICK)
    assert not (tmp_path / "run").exists()


def test_validation_on_the_training_images_is_refused(data, tmp_path):
    with pytest.raises(skyspot.SkyspotError, match="no objects are left for validation"):
        skyspot.train(data, tmp_path / "run", val=data, settings=QUICK)


def test_a_run_is_never_replaced_unasked_nor_by_a_run_that_fails(data, trained, tmp_path):
    out = shutil.copytree(trained[0], tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    for arguments, message in [
        ({}, "already exists"),
        ({"overwrite": True, "settings": {"bacth": 4}}, "Did you mean batch"),
        ({"resume": True, "settings": {"rate": 0.5}}, "began with rate = 0.004"),
        ({"resume": True, "settings": {"mosaic_share": 0.8}}, "began with mosaic_share = 0"),
        ({"resume": True, "bands": (3, 2, 1)}, "began with bands = None"),
        ({"resume": True, "seed": 5}, "began with seed = 0"),
        ({"resume": True, "classes": ["red"]}, "not the data that"),
    ]:
        with pytest.raises(skyspot.SkyspotError, match=message):
            skyspot.train(data, out, **arguments)
    with pytest.raises(KeyboardInterrupt):
        skyspot.train(data, out, epochs=9, settings=QUICK, overwrite=True, progress=stop_after(0))
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before

    skyspot.train(data, out, epochs=1, settings=QUICK, overwrite=True)
    assert (out / "notes.txt").read_text() == "mine"
    assert not equal(weights(out), weights(trained[0]))


def test_best_keeps_the_weights_that_validated_best(data, tmp_path, monkeypatch):
    seen = []
    validate = run.Run._validate_average

    def ever_worse(self):
        scores = validate(self)
        seen.append({name: tensor.clone() for name, tensor in self.learner.average.state_dict().items()})
        scores.map = 1 / len(seen)
        return scores

    monkeypatch.setattr(run.Run, "_validate_average", ever_worse)
    skyspot.train(data, tmp_path / "run", epochs=1, settings=QUICK | {"keep": "best"})
    skyspot.train(data, tmp_path / "run", epochs=2, resume=True)
    assert equal(weights(tmp_path / "run"), seen[0])
    assert not equal(seen[0], seen[-1])


def test_a_run_that_appears_in_the_folder_meanwhile_is_not_replaced(data, trained, tmp_path):
    def other_run(*_):
        shutil.copytree(trained[0], tmp_path / "run", dirs_exist_ok=True)

    with pytest.raises(skyspot.SkyspotError, match="Another run"):
        skyspot.train(data, tmp_path / "run", epochs=1, settings=QUICK, progress=other_run)
    assert equal(weights(tmp_path / "run"), weights(trained[0]))


def test_declared_validation_images_that_repeat_training_images_are_not_scored(tmp_path):
    for split, seed in (("train", 0), ("val", 1)):
        write_squares(tmp_path / split, images=3, seed=seed)
    shutil.copy(tmp_path / "train" / "scene0.tif", tmp_path / "val" / "scene0.tif")
    splits, _ = read_splits(Job(data=tmp_path), Recipe(), ())
    assert [image.name for image in splits.val.images] == ["val/scene1.tif", "val/scene2.tif"]


def test_after_other_weights_validation_is_made_of_what_they_have_not_seen(data):
    first, _ = read_splits(Job(data=data), Recipe(), ())
    seen = first.train.with_images([*first.val.images, *first.train.images[:3]])
    splits, _ = read_splits(Job(data=data), Recipe(), [record_training(seen)])
    assert (len(splits.train.images), len(splits.val.images)) == (9, 1)
    assert splits.val.images[0].name not in {image.name for image in (*seen.images, *splits.train.images)}


def test_tiny_objects_get_a_finer_level_whatever_the_other_switches():
    tiny = skyspot.Detections([[0, 0, 8, 8]])
    assert plan_strides(Architecture(activation="silu"), tiny).strides_px == (4, 8, 16, 32)
    assert plan_strides(ARCHITECTURES["yolov7"], tiny).strides_px == (8, 16, 32)
