import json
import signal

import numpy as np
import pytest
from PIL import Image
from toy_data import COLOURS, QUICK, write_squares
from turned import best_ious, corners_of, paint_turned

import skyspot
from skyspot.nn.weights import read_tensors

PAINTS = list(COLOURS.values())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Red bars and blue squares, all at about 30 degrees, in DOTA's layout."""
    folder, rng = tmp_path_factory.mktemp("turned"), np.random.default_rng(0)
    (folder / "images").mkdir(), (folder / "labelTxt").mkdir()
    for index in range(10):
        centers = np.array([(32, 32), (96, 32), (32, 96), (96, 96)]) + rng.uniform(-12, 12, (4, 2))
        sides = np.array([(30, 10), (20, 20)] * 2) * rng.uniform(0.9, 1.1, (4, 1))
        corners = corners_of(np.column_stack([centers, sides, rng.uniform(25, 35, 4)]))
        Image.fromarray(paint_turned(128, 128, corners, PAINTS)).save(folder / "images" / f"scene{index}.png")
        rows = zip(corners.reshape(-1, 8), [*COLOURS] * 2, strict=True)
        lines = [f"{' '.join(map(str, points))} {name} 0" for points, name in rows]
        (folder / "labelTxt" / f"scene{index}.txt").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("oriented") / "run"
    return out, skyspot.train(data, out, epochs=130, oriented=True, settings=QUICK | {"quantize": True})


def test_bars_and_squares_are_learnt_at_angles_that_no_label_has(trained):
    shapes = [(30, 10, 0), (20, 20, 45), (30, 10, 75), (20, 20, 0), (30, 10, 135), (20, 20, 70)]
    truth = corners_of([(40 + 50 * index, 48, *shape) for index, shape in enumerate(shapes)])
    found = trained[1].detect(paint_turned(330, 96, truth, PAINTS), min_score=0.2)
    ious = best_ious(truth, found)
    assert ious.min() > 0.6
    assert ious[1::2].mean() > 0.8  # a square at a wrong angle gets 0.71 to 0.75


def test_evaluate_needs_no_flag_and_agrees_with_validation(data, trained):
    out, detector = trained
    scores = skyspot.evaluate(data, out).scores
    assert detector.info.precision == "int8" and detector.info.any_way_up
    assert scores.protocol.overlap == "polygon"
    assert scores.map50 > 0.95
    assert scores.map == pytest.approx(json.loads((out / "scores.json").read_text())["map"])
    assert skyspot.evaluate(data, out / "model.safetensors").scores.map == pytest.approx(scores.map, abs=0.1)


def test_evaluate_states_its_scales_and_flips(data, trained):
    evaluation = skyspot.evaluate(data, trained[0], scales=(0.9, 1.1), flips=True)
    assert evaluation.scores.map50 > 0.9
    assert (evaluation.to_json()["scales"], evaluation.to_json()["flips"]) == ((0.9, 1.1), True)


def test_upright_labels_score_an_oriented_model_by_upright_boxes(tmp_path, trained):
    squares = write_squares(tmp_path, images=2).parent
    assert skyspot.evaluate(squares, trained[0]).scores.protocol.overlap == "box"


def test_a_stopped_run_resumes_exactly_without_the_flag(data, tmp_path):
    def press_ctrl_c(description, done):
        if description == "Training" and done == 0.5:
            signal.raise_signal(signal.SIGINT)

    skyspot.train(data, tmp_path / "whole", epochs=1, oriented=True, settings=QUICK)
    with pytest.raises(KeyboardInterrupt):
        skyspot.train(data, tmp_path / "parts", epochs=1, oriented=True, settings=QUICK, progress=press_ctrl_c)
    assert skyspot.train(data, tmp_path / "parts", resume=True).info.architecture.oriented
    whole, parts = (read_tensors(tmp_path / name / "model.safetensors")[0] for name in ("whole", "parts"))
    assert all(whole[name].equal(parts[name]) for name in whole)


def test_without_the_flag_a_run_is_upright_and_says_so(data, trained, tmp_path, caplog):
    detector = skyspot.train(data, tmp_path / "run", epochs=0.25, weights=trained[0], settings=QUICK)
    assert not detector.info.architecture.oriented
    assert "--oriented learns their angles" in caplog.text and "finds oriented boxes" in caplog.text
    with pytest.raises(skyspot.SkyspotError, match="began with oriented = False"):
        skyspot.train(data, tmp_path / "run", resume=True, oriented=True)


@pytest.mark.parametrize("model", ["yolov7", "yolov7-tiny-improved", "yolo-dcti"])
def test_the_papers_networks_refuse(data, tmp_path, model):
    with pytest.raises(skyspot.SkyspotError, match="--oriented is for skyspot-s and skyspot-m"):
        skyspot.train(data, tmp_path / "run", model=model, oriented=True)
    assert not (tmp_path / "run").exists()
