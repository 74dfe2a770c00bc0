import json

import numpy as np
import pytest
from labelled import read, write_files

from skyspot.errors import SkyspotError
from skyspot.formats import coco, dota, visdrone
from skyspot.formats.dataset import LabelledImage
from skyspot.formats.results import read_detections
from skyspot.geometry import Detections, boxes_around

HEADER = "image,class,score,xmin,ymin,xmax,ymax\n"
IMAGES = {"a/1.jpg": None, "b/1.jpg": None, "a/two words.jpg": None}
LABELS = "image,class,xmin,ymin,xmax,ymax\n" + "".join(f"{name},car,1,1,9,9\n{name},van,2,2,9,9\n" for name in IMAGES)


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "set", IMAGES | {"labels.csv": LABELS})


@pytest.mark.parametrize(
    ("module", "oriented"), [(coco, False), (coco, True), (dota, False), (dota, True), (visdrone, False)]
)
def test_submissions_read_back(folder, tmp_path, module, oriented):
    dataset = read(folder, oriented=oriented)
    corners = np.array([[[33, 21], [73, 51], [67, 59], [27, 29]], [[5, 0], [9.5, 5], [5, 9], [0, 5]]])
    objects = Detections(boxes_around(corners), [0.75, 0.5], [0, 1], corners=corners if oriented else None)
    found = {image.name: objects.moved(offset=shift) for shift, image in enumerate(dataset.images)}
    out = tmp_path / ("found.json" if module is coco else "found")
    images = [LabelledImage(name, folder / name, 100, 80, some) for name, some in found.items()]
    module.write(images, dataset.classes, out, scored=True)
    for name, back in read_detections(out, dataset).items():
        assert back.outlines == pytest.approx(found[name].outlines)
        assert (back.scores.tolist(), back.labels.tolist()) == ([0.75, 0.5], [0, 1])


@pytest.mark.parametrize(
    ("name", "official", "count"),
    [
        ("ship", "ship", 15),
        ("Small_Vehicle", "small-vehicle", 15),
        ("container crane", "container-crane", 16),
        ("helipad", "helipad", 18),
    ],
)
def test_a_dota_submission_has_a_file_for_every_official_class(tmp_path, name, official, count):
    image = LabelledImage("P1.png", tmp_path / "P1.png", 100, 80, Detections([[1, 2, 3, 4]]))
    dota.write([image], [name], tmp_path, scored=True)
    assert {path.name for path in tmp_path.iterdir()} == {f"Task2_{name}.txt" for name in dota.CLASSES[:count]}
    assert (tmp_path / f"Task2_{official}.txt").read_text() == "P1 1.000000 1 2 3 4\n"


def test_two_dota_submissions_are_not_pooled(folder, tmp_path):
    write_files(tmp_path / "runs", {f"{run}/Task2_car.txt": "a/1 0.9 1 1 9 9" for run in ("old", "new")})
    with pytest.raises(SkyspotError, match="results for the same class"):
        read_detections(tmp_path / "runs", read(folder))


def test_corners_out_of_order_are_named_in_results_and_in_labels(tmp_path, caplog):
    crossed = "10 10 50 11 10 30 51 30"
    files = {"images/P1.png": None, "labelTxt/P1.txt": f"{crossed} ship 0\n10 10 50 10 50 30 10 30 ship 0"}
    dataset = read(write_files(tmp_path / "set", files), oriented=True)
    assert "so that their edges cross: 1 " in caplog.text
    read_detections(write_files(tmp_path / "task", {"Task1_ship.txt": f"P1 0.9 {crossed}"}), dataset)
    assert "overlap little or nothing: 1, such as one in" in caplog.text


@pytest.mark.parametrize(("names", "warned"), [(["train/a", "val/b"], True), (["val/b", "val/c"], False)])
def test_results_for_only_part_of_a_split_are_noticed(tmp_path, caplog, names, warned):
    images = dict.fromkeys(["train/a.jpg", "val/b.jpg", "val/c.jpg"])
    labels = "image,class,xmin,ymin,xmax,ymax\n" + "".join(
        f"{name},car,{x},1,50,9\n" for name in images for x in range(11)
    )
    dataset = read(write_files(tmp_path / "set", images | {"labels.csv": labels}))
    write_files(tmp_path, {"r.csv": HEADER + "".join(f"{name},car,0.9,1,1,9,9\n" for name in names)})
    read_detections(tmp_path / "r.csv", dataset)
    assert ("has no detections for" in caplog.text) == warned


def test_finding_none_of_the_chosen_classes_is_a_result(folder, tmp_path):
    write_files(tmp_path, {"r.csv": f"{HEADER}a/1.jpg,car,0.9,1,1,9,9"})
    assert not any(read_detections(tmp_path / "r.csv", read(folder, classes=("van",))).values())


def test_coco_results_use_the_labels_ids(folder, tmp_path):
    images = [{"id": 5, "file_name": "a/1.jpg"}, {"id": 0, "file_name": "b/1.jpg"}]
    categories = [{"id": 3, "name": "car"}, {"id": 9, "name": "van"}]
    results = [{"image_id": 0, "category_id": 9, "bbox": [1, 2, 3, 4], "score": 0.5}]
    write_files(folder, {"l.json": json.dumps({"images": images, "categories": categories, "annotations": []})})
    path = write_files(tmp_path, {"r.json": json.dumps(results)}) / "r.json"
    found = read_detections(path, read(folder / "l.json", rename={"van": "lorry"}))
    assert (len(found["a/1.jpg"]), found["b/1.jpg"].boxes.tolist(), found["b/1.jpg"].labels[0]) == (
        0,
        [[1, 2, 4, 6]],
        1,
    )
    with pytest.raises(SkyspotError, match="knows images by number"):
        read_detections(path, read(folder, format="csv"))


def test_rows_keep_their_order_and_strays_are_counted(folder, tmp_path, caplog):
    lines = ["a/1.jpg,VAN,0.1", "two words,car,0.5", "a/1.jpg,car,0.9", "a/1.jpg,bus,0.9", "c.jpg,car,0.9"]
    write_files(tmp_path, {"r.csv": HEADER + "".join(f"{line},1,1,5,5\n" for line in lines)})
    found = read_detections(tmp_path / "r.csv", read(folder))
    assert {name: some.labels.tolist() for name, some in found.items()} == {
        "a/1.jpg": [1, 0],
        "a/two words.jpg": [0],
        "b/1.jpg": [],
    }
    assert "'bus' (1)" in caplog.text
    assert "c.jpg" in caplog.text


def test_no_detections_is_a_result(folder, tmp_path):
    write_files(tmp_path, {"r.csv": HEADER, "r.json": "[]"})
    for name in ("r.csv", "r.json"):
        assert [len(some) for some in read_detections(tmp_path / name, read(folder)).values()] == [0, 0, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [("c.jpg,car,1", "no detection belongs"), ("a/1.jpg,bus,1", "not those of the labels"), ("a/1.jpg,car,x", "csv:2")],
)
def test_results_for_other_data_are_refused(folder, tmp_path, line, message):
    with pytest.raises(SkyspotError, match=message):
        read_detections(write_files(tmp_path, {"r.csv": f"{HEADER}{line},1,1,5,5"}) / "r.csv", read(folder))


def test_a_class_that_could_be_either_of_two_is_refused(folder, tmp_path):
    dataset = read(folder, rename={"car": "mini van", "van": "minivan"})
    found = write_files(tmp_path, {"found.csv": HEADER + "a/1.jpg,Mini-Van,0.5,1,1,9,9"}) / "found.csv"
    with pytest.raises(SkyspotError, match="could be any of mini van, minivan"):
        read_detections(found, dataset)
