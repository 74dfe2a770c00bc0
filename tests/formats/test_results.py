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


def test_a_dota_submission_has_a_file_for_every_official_class(tmp_path):
    dota.write([], ["ship"], tmp_path, scored=True)
    assert len(list(tmp_path.glob("Task2_*.txt"))) == 15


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
