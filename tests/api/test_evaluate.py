import json
import logging

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rasters import north_up, write_raster
from typer.testing import CliRunner

import skyspot
from skyspot.cli.app import app
from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset
from skyspot.formats.options import ReadOptions
from skyspot.formats.reading import read_dataset
from skyspot.formats.trained_on import record_training
from skyspot.imagery import InputProfile
from skyspot.scoring.class_names import match_classes
from skyspot.spec.architecture import Architecture
from skyspot.spec.metadata import ModelInfo, ObjectSizes

HEADER = "image,class,score,xmin,ymin,xmax,ymax"
IMAGES = [f"{name}.tif" for name in ("quay", "field", "lake")]
CLASSES = ("ship", "storage-tank")
OBJECTS = [
    (image, name, 10 + 5 * i + 40 * band, 20 + 9 * i)
    for i, image in enumerate(IMAGES)
    for band, name in enumerate(CLASSES)
]


class BrightPatches:
    """A runtime whose class 0 is any patch that is bright in green, and class 1 any that is bright in red."""

    streams = 1

    def __call__(self, levels):
        boxes, scores = [], []
        for label, band in enumerate((1, 0)):
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(np.uint8(levels[..., band] > 128))[2][1:]:
                boxes.append([x, y, x + width, y + height])
                scores.append(np.eye(2)[label] * 0.02)
        return np.reshape(boxes, (-1, 4)), np.reshape(scores, (-1, 2))


@pytest.fixture(autouse=True)
def notices(caplog, monkeypatch):
    # Running the command line, here or in another test, redirects the package's logger.
    monkeypatch.setattr(logging.getLogger("skyspot"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("skyspot"), "handlers", [])
    caplog.set_level(logging.INFO, "skyspot")


@pytest.fixture
def data(tmp_path):
    """Three scenes of 100 m by 50 m, each with a red ship and a green tank, as arguments for `evaluate`."""
    for index, image in enumerate(IMAGES):
        pixels = np.full((100, 200, 3), 20, np.uint8)
        for _, name, x, y in (row for row in OBJECTS if row[0] == image):
            pixels[y : y + 16, x : x + 16, CLASSES.index(name)] = 255
        write_raster(tmp_path / "images" / image, pixels, transform=north_up(west=500_000 + 1000 * index))
    rows = [f"{image},{name},{x},{y},{x + 16},{y + 16}" for image, name, x, y in OBJECTS]
    (tmp_path / "labels.csv").write_text("\n".join([HEADER.replace("score,", ""), *rows]))
    return {"data": tmp_path / "images", "labels": tmp_path / "labels.csv"}


@pytest.fixture
def results(tmp_path):
    def write(*extra, scores=(0.9, 0.8, 0.7, 0.9, 0.8, 0.7)):
        rows = [
            f"{image},{name},{s},{x},{y},{x + 16},{y + 16}"
            for (image, name, x, y), s in zip(OBJECTS, scores, strict=False)
        ]
        (tmp_path / "found.csv").write_text("\n".join([HEADER, *rows, *extra]))
        return tmp_path / "found.csv"

    return write


@pytest.fixture
def model(monkeypatch, data):
    def install(classes=("Storage Tank", "ship"), trained_on=(), points=False):
        dataset = read_dataset(data["data"], ReadOptions(labels=data["labels"]))
        info = ModelInfo(
            architecture=Architecture(),
            classes=classes,
            input=InputProfile(("red", "green", "blue"), "uint8", (0.0,) * 3, (255.0,) * 3, 1.0, None, None),
            object_sizes_px=ObjectSizes(smallest=16, median=16, p99=16, largest=16),
            crop_px=64,
            trained_on=(record_training(dataset.with_images(i for i in dataset.images if i.name in trained_on)),),
            min_score=0.5,
            nms_iou=0.5,
            points=points,
        )
        monkeypatch.setattr("skyspot.api.models.open_model", lambda *_: (BrightPatches(), info))
        return "run"

    return install


def run(data, *arguments):
    result = CliRunner().invoke(app, ["evaluate", *map(str, [data["data"], "--labels", data["labels"], *arguments])])
    assert result.exit_code == 0, result.exception
    return result


def test_a_model_is_scored_by_class_name_and_below_its_own_threshold(data, model):
    assert skyspot.evaluate(**data, model=model()).scores.map == 1


def test_images_that_the_model_trained_on_are_left_out(data, model):
    evaluation = skyspot.evaluate(**data, model=model(trained_on=IMAGES[:2]))
    assert [image.name for image in evaluation.dataset.images] == IMAGES[2:]
    assert "did not train on" in evaluation.split


def test_training_images_are_scored_only_on_request_and_then_named(data, model):
    with pytest.raises(SkyspotError, match="trained on every"):
        skyspot.evaluate(**data, model=model(trained_on=IMAGES))
    assert "that the model trained on" in skyspot.evaluate(**data, model=model(trained_on=IMAGES), split="all").split


def test_classes_that_only_one_side_has_are_named(data, model, caplog):
    scores = skyspot.evaluate(**data, model=model(("silo", "ship"))).scores
    assert (scores.classes["storage-tank"].ap50, scores.map50, scores.false_alarms) == (0, 0.5, 0)
    assert "data has no class called silo" in caplog.text
    assert "model has no class called storage-tank" in caplog.text


def test_a_model_with_none_of_the_classes_is_refused_until_they_are_renamed(data, model):
    with pytest.raises(SkyspotError, match="--rename"):
        skyspot.evaluate(**data, model=model(("silo", "boat")))
    renamed = {"ship": "boat", "storage-tank": "silo"}
    assert skyspot.evaluate(**data, model=model(("silo", "boat")), rename=renamed).scores.map == 1


def test_a_name_that_could_be_either_of_two_classes_is_refused():
    dataset = Dataset(("Car", "car"), (), "csv")
    assert match_classes(["car", "Car"], dataset).tolist() == [1, 0]
    with pytest.raises(SkyspotError, match="could be"):
        match_classes(["CAR"], dataset)


def test_a_model_trained_on_points_is_scored_by_distance(data, model):
    scores = skyspot.evaluate(**data, model=model(points=True)).scores
    assert (scores.protocol.name, scores.map50, scores.map) == ("points", 1, None)


def test_json_has_the_promised_keys_and_nothing_else_is_printed(data, results):
    found = results("lake.tif,ship,0.95,150,50,170,70", "lake.tif,ship,0.01,150,10,170,30")
    report = json.loads(run(data, "--detections", found, "--json").stdout)
    assert (report["protocol"], report["split"], report["images"]) == ("default", "all images", 3)
    assert [report["map50"], report["map"], report["classes"]["ship"]["ap50"]] == pytest.approx([0.875, 0.875, 0.75])
    assert report["false_alarms_per_megapixel"] == pytest.approx(1 / 0.06)
    assert report["false_alarms_per_km2"] == pytest.approx(1 / 0.015, rel=0.01)
    assert report["intervals"]["map50"][0] < report["map50"] < report["intervals"]["map50"][1]
    assert json.loads(run(data, "--detections", found, "--protocol", "voc12", "--json").stdout)["map"] is None


def test_the_printed_scores_name_their_split_protocol_and_cap(data, results):
    found = results("lake.tif,ship,0.01,150,50,170,70")
    result = run(data, "--detections", found, "--protocol", "coco", "--max-detections", 1)
    for words in (
        "all images",
        "3 images, not cut into tiles",
        "coco",
        "at most 1 detections",
        "AP75 100.0",
        "95% interval",
    ):
        assert words in result.stdout
    assert "left 1 detections unscored" in result.stderr


@pytest.mark.parametrize(
    ("extra", "scores", "warning"),
    [
        ([], [0.9, 0.4], "lowest score is 0.4"),
        ([], [1, 1], "same score"),
        ([], [], "no detections"),
        ([f"{image},ship,0.01,1,1,5,5" for image in IMAGES[1:]] * 100, [0.9], "exactly 100 detections"),
    ],
)
def test_a_file_that_looks_cut_is_scored_with_a_warning(data, results, caplog, extra, scores, warning):
    skyspot.evaluate(**data, detections=results(*extra, scores=scores))
    assert warning in caplog.text


def test_a_whole_file_draws_no_warning(data, results, caplog):
    skyspot.evaluate(**data, detections=results(scores=[0.9] * 5 + [0.01]))
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_the_visdrone_cap_keeps_the_best_rows_of_a_table(data, results):
    found = results("quay.tif,ship,0.9,10,20,26,36", scores=[0.1])
    scores = skyspot.evaluate(**data, detections=found, protocol="visdrone", max_detections=1).scores
    assert scores.matcher.found.scores.tolist() == [0.9]


def test_coco_files_with_tied_scores_and_empty_boxes_score_as_in_pycocotools(tmp_path):
    rng, ids = np.random.default_rng(0), [30, 4, 100]
    images = [{"id": i, "file_name": name, "width": 64, "height": 64} for i, name in zip(ids, IMAGES, strict=True)]
    for name in IMAGES:
        write_raster(tmp_path / name, np.zeros((64, 64), np.uint8), crs=None)

    def records(count, least_side):
        boxes = 8 * np.hstack([rng.integers(2, size=(count, 2)), rng.integers(least_side, 6, (count, 2))])
        return [{"image_id": ids[i % 3], "category_id": 7, "bbox": box} for i, box in enumerate(boxes.tolist())]

    labels = [row | {"id": i, "area": 250 * i, "iscrowd": int(i == 5)} for i, row in enumerate(records(12, 2), 1)]
    truth, found = tmp_path / "labels.json", tmp_path / "results.json"
    truth.write_text(json.dumps({"images": images, "categories": [{"id": 7, "name": "ship"}], "annotations": labels}))
    found.write_text(json.dumps([row | {"score": rng.choice([0.01, 0.5])} for row in records(60, 0)]))

    coco = COCO(truth)
    reference = COCOeval(coco, coco.loadRes(str(found)), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    ours = skyspot.evaluate(truth, detections=found, protocol="coco").scores.official
    np.testing.assert_allclose(list(ours.values()), reference.stats, atol=1e-9)


def test_both_dota_tasks(tmp_path, caplog):
    diamond = "50 10 90 50 80 60 40 20"
    write_raster(tmp_path / "dota/images/P1.png", np.zeros((100, 100), np.uint8), crs=None, driver="PNG")
    for file, text in {
        "dota/labelTxt/P1.txt": f"gsd:0.5\n{diamond} ship 0\n",
        "task1/Task1_ship.txt": f"P1 0.9 {diamond}\n",
        "task2/Task2_ship.txt": "P1 0.9 40 10 90 60\n",
    }.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)

    def map50(task, **options):
        return skyspot.evaluate(tmp_path / "dota", detections=tmp_path / task, **options).scores.map50

    assert map50("task1", protocol="dota", oriented=True) == map50("task2", protocol="dota") == 1
    assert "upright boxes, which" not in caplog.text
    assert map50("task2", oriented=True) == 0
    assert "upright boxes, which" in caplog.text
    assert "--protocol dota" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "nothing to score"),
        ({"model": "run", "detections": "found.csv"}, "Both"),
        ({"model": "run", "protocol": "kitti"}, "no protocol"),
        ({"model": "missing"}, "no such model"),
        ({"detections": "missing.csv"}, "missing.csv"),
        ({"detections": "found.csv", "split": "test"}, "no such split"),
    ],
)
def test_bad_arguments_are_refused(data, arguments, cause):
    with pytest.raises(SkyspotError, match=cause):
        skyspot.evaluate(**data, **arguments)


def test_imagery_with_more_bands_than_can_be_read_is_scored(tmp_path):
    scene = write_raster(tmp_path / "a.tif", np.ones((100, 200, 20), np.uint8))
    (tmp_path / "labels.csv").write_text("image,class,xmin,ymin,xmax,ymax\na.tif,ship,10,10,30,30\n")
    (tmp_path / "found.csv").write_text(f"{HEADER}\na.tif,ship,0.9,10,10,30,30\n")
    options = {"labels": tmp_path / "labels.csv", "aoi": "all", "bands": (3, 2, 1)}
    scores = skyspot.evaluate(scene, detections=tmp_path / "found.csv", **options).scores
    assert (scores.map50, scores.false_alarms_per_km2) == (1, 0)
