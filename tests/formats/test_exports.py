"""Data sets as labelling tools export them, and as they arrive from another machine."""

import json

import pytest
from labelled import read, rows, write_files

from skyspot.errors import SkyspotError

LINE = "0 0.2 0.5 0.2 0.5\n"
NAMES = "names: [ship]\n"
BY_SPLIT = {
    "train/images/a.jpg": None,
    "train/labels/a.txt": LINE,
    "valid/images/b.jpg": None,
    "valid/labels/b.txt": LINE,
}
TURNED_VOC = """<annotation><object><name>ship</name>
<bndbox><xmin>30</xmin><ymin>35</ymin><xmax>70</xmax><ymax>45</ymax></bndbox>
<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes></object></annotation>"""


def coco(categories, **annotation):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "categories": categories,
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [30, 35, 40, 10], **annotation}],
        }
    )


def splits(dataset):
    return {image.path.name: image.split for image in dataset.images}


@pytest.mark.parametrize("label_format", ["coco", "voc"])
def test_a_box_that_was_turned_in_cvat_is_turned(tmp_path, label_format):
    def turned(degrees, **options):
        as_coco = coco([{"id": 1, "name": "ship"}], segmentation=[], attributes={"rotation": degrees})
        labels = {"a.json": as_coco} if label_format == "coco" else {"a.xml": TURNED_VOC.format(degrees)}
        return read(write_files(tmp_path, {"a.jpg": None} | labels), **options)

    assert rows(turned(0.0))[0][2] == (30, 35, 70, 45)
    assert rows(turned(90.0))[0][2] == (45, 20, 55, 60)
    first, second, *_ = turned(30.0, oriented=True).images[0].objects.corners[0]
    assert second - first == pytest.approx([34.64, 20], abs=0.01)  # clockwise, so the top edge runs downwards


def test_cvats_own_format_is_refused_by_name(tmp_path):
    write_files(
        tmp_path, {"images/a.jpg": None, "annotations.xml": "<annotations><version>1.1</version></annotations>"}
    )
    for options in ({}, {"labels": tmp_path / "annotations.xml"}):
        with pytest.raises(SkyspotError, match="CVAT's own format"):
            read(tmp_path, **options)


@pytest.mark.parametrize(("used", "classes"), [(1, ("ship", "none")), (0, ("ship", "none", "boats"))])
def test_roboflows_heading_is_a_class_only_if_a_label_has_it(tmp_path, used, classes):
    categories = [("boats", "none"), ("ship", "boats"), ("none", "boats")]
    categories = [{"id": at, "name": name, "supercategory": above} for at, (name, above) in enumerate(categories)]
    assert read(write_files(tmp_path, {"a.jpg": None, "a.json": coco(categories, category_id=used)})).classes == classes


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": NAMES + "train: /content/drive/ships/train/images\nval: /content/drive/ships/valid/images"},
        {"data.yaml": NAMES + "train: C:\\ships\\train\\images\nval:\nvalid: C:\\ships\\valid\\images"},
        {
            "data.yaml": NAMES + "path: .\nTrain: Train.txt\nValidation: Validation.txt",
            "Train.txt": "data/train/images/a.jpg",
            "Validation.txt": "data/valid/images/b.jpg",
        },
    ],
    ids=["Colab", "Windows", "CVAT"],
)
def test_paths_from_another_machine_are_found_beside_the_yaml(tmp_path, files):
    assert splits(read(write_files(tmp_path, BY_SPLIT | files))) == {"a.jpg": "train", "b.jpg": "val"}


@pytest.mark.parametrize("val", ["/ships/val/images", "pictures/"])
def test_a_missing_split_is_never_taken_from_another_folder(tmp_path, val):
    files = {"images/a.jpg": None, "labels/a.txt": LINE, "data.yaml": NAMES + f"train: images\nval: {val}"}
    with pytest.raises(SkyspotError, match=r"the val images.*are not there"):
        read(write_files(tmp_path, files))


def test_roboflows_paths_never_lead_to_a_data_set_next_door(tmp_path):
    write_files(tmp_path, {"train/images/other.jpg": None, "train/labels/other.txt": LINE})
    write_files(tmp_path / "ships", BY_SPLIT | {"data.yaml": NAMES + "train: ../train/images\nval: ../valid/images"})
    assert splits(read(tmp_path / "ships")) == {"a.jpg": "train", "b.jpg": "val"}


@pytest.mark.parametrize("name", ["valid.txt", "Validation.txt"])
def test_split_lists_may_be_spelt_otherwise(tmp_path, name):
    files = {"a.jpg": None, "a.txt": LINE, "b.jpg": None, "b.txt": LINE, "Train.txt": "a.jpg", name: "b.jpg"}
    dataset = read(write_files(tmp_path, files))
    assert splits(dataset) == {"a.jpg": "train", "b.jpg": "val"}
    assert not dataset.faults


def test_a_sixth_field_may_be_a_score_but_an_angle_is_not_dropped(tmp_path):
    assert read(write_files(tmp_path, {"a.jpg": None, "a.txt": "0 0.2 0.5 0.2 0.5 0.9"})).target_count == 1
    with pytest.raises(SkyspotError, match=r"a.txt:1: 6 fields"):
        read(write_files(tmp_path, {"a.txt": "0 0.2 0.5 0.2 0.5 135"}))


def test_roboflows_darknet_export_names_its_classes(tmp_path):
    files = {"train/a.jpg": None, "train/a.txt": LINE, "train/_darknet.labels": "ship"}
    assert read(write_files(tmp_path, files)).classes == ("ship",)
