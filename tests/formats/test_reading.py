import json
import ntpath
import os
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import faults, read, rows, write_files
from PIL import Image

from skyspot.errors import SkyspotError
from skyspot.formats import folders, text
from skyspot.geometry import Flag

BOX = (10, 20, 30, 60)
YOLO_LINE = "0 0.2 0.5 0.2 0.5\n"
BNDBOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30.0</xmax><ymax>60</ymax></bndbox>"


def voc(*objects, name="ship"):
    return "<annotation>" + "".join(f"<object><name>{name}</name>{part}</object>" for part in objects) + "</annotation>"


def coco(annotations=({},), file_name="a.jpg", **changes):
    plain = {"image_id": 0, "category_id": 7, "bbox": [10, 20, 20, 40]}
    document = {
        "images": [{"id": 0, "file_name": file_name, "width": 100, "height": 80}],
        "categories": [{"id": 7, "name": "ship"}],
        "annotations": [plain | annotation for annotation in annotations],
    }
    return json.dumps(document | changes)


def yolo(lines=YOLO_LINE):
    return {"images/a.jpg": None, "labels/a.txt": lines, "classes.txt": "ship\n"}


LAYOUTS = {
    "nwpu": {"positive image set/a.jpg": None, "ground truth/a.txt": "( 10, 20),(30,60),2 \n"},
    "dota": {"images/a.jpg": None, "labelTxt/a.txt": "imagesource:x\ngsd:null\n10 20 30 20 30 60 10 60 ship\n"},
    "voc": {"JPEGImages/a.jpg": None, "Annotations/a.xml": voc(BNDBOX)},
    "voc beside": {"a.jpg": None, "a.xml": voc(BNDBOX)},
    "voc further down": {"kit/2007/JPEGImages/a.jpg": None, "kit/2007/Annotations/a.xml": voc(BNDBOX)},
    "yolo": yolo(),
    "yolo beside": {"a.jpg": None, "a.txt": YOLO_LINE, "classes.txt": "ship"},
    "yolo by split": {"images/train/a.jpg": None, "labels/train/a.txt": YOLO_LINE, "classes.txt": "ship"},
    "yolo yaml with a stale path": {
        "train/images/a.jpg": None,
        "train/labels/a.txt": YOLO_LINE,
        "data.yaml": "path: /elsewhere\ntrain: ../train/images\ntest: ../test/images\nnames: {0: ship}\n",
    },
    "yolo in a folder of that name": {"images/a.jpg": None, "annotations/a.txt": YOLO_LINE, "classes.txt": "ship"},
    "nwpu from a spreadsheet": {"images/a.jpg": None, "ground truth/a.txt": '"(10";"20)";"(30";"60)";2\n;;;;\n'},
    "coco": {"train2017/a.jpg": None, "annotations/instances_train2017.json": coco()},
    "coco from Windows": {"images/a.jpg": None, "labels.json": coco(file_name="C:\\data\\A.JPG")},
    "csv": {"images/a.jpg": None, "labels.csv": "image,class,xmin,ymin,xmax,ymax\na.jpg,ship,10,20,30,60\n"},
}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_tells_the_format(tmp_path, caplog, layout, windows):
    files = LAYOUTS[layout]
    if windows:
        files = {name: body and "\ufeff" + body.replace("\n", "\r\n\r\n") for name, body in files.items()}
    caplog.set_level("INFO")
    dataset = read(write_files(tmp_path / "données 港", files))
    assert rows(dataset) == [("a.jpg", "ship", BOX, 0)]
    assert dataset.format == layout.split()[0]
    assert f"Reading {dataset.format} labels" in caplog.text


def test_native_labels_win_unless_a_format_is_named(tmp_path):
    write_files(tmp_path, LAYOUTS["nwpu"] | {"annotations.json": coco([{}, {"bbox": [1, 1, 5, 5]}])})
    assert read(tmp_path).target_count == 1
    assert read(tmp_path, format="coco").target_count == read(tmp_path / "annotations.json").target_count == 2
    with pytest.raises(SkyspotError, match=r"no voc labels.*It has nwpu"):
        read(tmp_path, format="voc")


def test_data_can_be_named_from_inside_its_folder(tmp_path, monkeypatch):
    write_files(tmp_path, LAYOUTS["coco"])
    monkeypatch.chdir(tmp_path / "annotations")
    assert read("instances_train2017.json").target_count == read("..").target_count == 1


def test_nested_sets_are_not_merged_and_rivals_are_refused(tmp_path):
    write_files(tmp_path / "one", LAYOUTS["dota"])
    write_files(tmp_path / "one" / "tiles", LAYOUTS["dota"])
    assert len(read(tmp_path).images) == 1
    write_files(tmp_path / "two", LAYOUTS["csv"] | {"other.csv": LAYOUTS["csv"]["labels.csv"]})
    with pytest.raises(SkyspotError, match="several data sets: one, two"):
        read(tmp_path)
    with pytest.raises(SkyspotError, match="several label files"):
        read(tmp_path / "two")


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_followed_but_not_in_circles(tmp_path):
    real = write_files(tmp_path / "real", yolo())
    (real / "images" / "loop").symlink_to(real / "images")
    (tmp_path / "set").mkdir()
    for name in ("images", "labels", "classes.txt"):
        (tmp_path / "set" / name).symlink_to(real / name)
    assert rows(read(tmp_path / "set")) == [("a.jpg", "ship", BOX, 0)]


def test_empty_means_background_and_missing_is_reported_apart(tmp_path):
    more = {f"images/{stem}.jpg": None for stem in ("empty", "blank", "missing")}
    write_files(
        tmp_path, yolo() | more | {"labels/empty.txt": "", "labels/blank.txt": "\n \n", "labels/x.txt": YOLO_LINE}
    )
    dataset = read(tmp_path)
    assert {image.name: len(image.objects) for image in dataset.images} == {"a.jpg": 1, "blank.jpg": 0, "empty.jpg": 0}
    assert dataset.unlabelled == ("missing.jpg",)
    assert faults(dataset) == {"Images whose labels are missing": 1, "Label files with no image": 1}
    assert len(read(tmp_path, aoi="all").images) == 4


def test_nwpu_negative_images_share_stems_with_the_positive_ones(tmp_path):
    write_files(tmp_path, LAYOUTS["nwpu"] | {"negative image set/a.jpg": None, "splits/val.txt": "a.jpg"})
    found = {image.name: (len(image.objects), image.split) for image in read(tmp_path).images}
    assert found == {"negative image set/a.jpg": (0, None), "positive image set/a.jpg": (1, "val")}


def test_splits_with_equal_file_names_stay_apart(tmp_path):
    files = {"train/a.jpg": None, "valid/a.jpg": None}
    write_files(
        tmp_path, files | {"train/_annotations.coco.json": coco([{}] * 2), "valid/_annotations.coco.json": coco()}
    )
    assert [(image.split, len(image.objects)) for image in read(tmp_path).images] == [("train", 2), ("val", 1)]


def test_label_files_beside_images_of_equal_name_stay_apart(tmp_path):
    files = {"train/a.jpg": None, "train/a.xml": voc(BNDBOX, BNDBOX), "val/a.jpg": None, "val/a.xml": voc(BNDBOX)}
    assert [len(image.objects) for image in read(write_files(tmp_path, files)).images] == [2, 1]


def test_an_image_whose_label_file_is_skipped_never_becomes_background(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "a.xml": voc(BNDBOX), "b.jpg": None, "b.xml": "<annotation>"})
    assert read(tmp_path, skip_bad=True, aoi="all").unlabelled == ("b.jpg",)


def test_images_declared_for_training_are_never_also_validation(tmp_path, caplog):
    write_files(tmp_path, yolo() | {"data.yaml": "train: images\nval: images\nnames: [no]"})
    dataset = read(tmp_path / "data.yaml")
    assert [image.split for image in dataset.images] == ["train"]
    assert dataset.classes == ("no",)
    assert "two splits" in caplog.text


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (yolo("\n0 20 40 20 40"), r"a.txt:2: a coordinate is 40.*fractions.*width \(100\).*height \(80\)"),
        (yolo("1 0.2 0.5 0.2 0.5"), r"a.txt:1: there is no class 1.*add the class"),
        (yolo("0 0,2 0,5 0,2 0,5"), r"a.txt:1: '0,2' is not a number.*decimal point"),
        (yolo("0 0.2 nan 0.2 0.5"), r"a.txt:1: 'nan' is not a number"),
        (yolo("0 0.2 0.5 -0.2 0.5"), r"a.txt:1: .*negative"),
        (yolo("#DIV/0! 0.2 0.5 0.2 0.5"), r"a.txt:1: '#DIV/0!' is not a number"),
        (yolo() | {"data.yaml": "train: images\nnames: {0: , 1: ship}"}, r"does not name every class"),
        (yolo("0 0.2 0.5"), r"a.txt:1: 3 fields"),
        (yolo() | {"images/a.png": None}, r"'a' could be a.jpg, a.png"),
        (yolo() | {"images/a.jpg": ""}, r"a.jpg is empty"),
        (yolo() | {"data.yaml": "train: images\nnames: [a"}, r"not valid YAML"),
        (yolo() | {"data.yaml": "train: pictures\nnames: [a]"}, r"pictures, are not there"),
        (yolo() | {"data.yaml": "train: images\nnames: " + "[" * 400}, r"nested|not valid YAML"),
        (LAYOUTS["nwpu"] | {"ground truth/a.txt": "(1,2),(3,4),11"}, r"a.txt:1: there is no class 11"),
        (LAYOUTS["voc"] | {"Annotations/a.xml": "<annotation><object>"}, r"a.xml: this cannot be read as XML"),
        (LAYOUTS["voc"] | {"Annotations/a.xml": voc("<bndbox/>")}, r"a.xml, object 1: <bndbox> has no <xmin>"),
        (LAYOUTS["voc"] | {"Annotations/a.xml": voc("<a>" * 200 + "</a>" * 200)}, r"nested more than 100"),
        ({"a.jpg": None, "labels.json": coco()[:-9]}, r"labels.json:1:\d+: this is not valid JSON"),
        ({"a.jpg": None, "labels.json": "[" * 100_000}, r"nested hundreds"),
        ({"a.jpg": None, "labels.json": coco(file_name="b.jpg")}, r"there is no image 'b.jpg'"),
        ({"a.jpg": None, "labels.json": coco([{"category_id": 1}])}, r"annotation 1: category_id 1"),
        ({"a.jpg": None, "labels.json": coco([{"bbox": [0.1, 0.1, 0.2, 0.2]}])}, r"fractions of the image"),
        ({"a.jpg": None, "labels.json": coco([{"bbox": [5e5, 4e6, 9, 9]}])}, r"every label lies outside.*100 x 80"),
        ({"a.jpg": None}, r"no known kind of labels"),
    ],
)
def test_bad_input_gives_place_cause_and_remedy_and_is_left_as_it_was(tmp_path, files, message):
    write_files(tmp_path, files)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(SkyspotError, match=message):
        read(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize("name", ["b.jpg", "b.png"])
def test_a_truncated_image_is_refused_when_the_set_is_opened(tmp_path, name):
    image = write_files(tmp_path, yolo() | {f"images/{name}": None, "labels/b.txt": YOLO_LINE}) / "images" / name
    whole = image.read_bytes()
    image.write_bytes(whole + b"what a camera appends")
    assert len(read(tmp_path).images) == 2
    image.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(SkyspotError, match=name):
        read(tmp_path)
    assert faults(read(tmp_path, skip_bad=True)) == {"Damaged images": 1}


def test_a_label_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 10)
    with pytest.raises(SkyspotError, match="at most"):
        read(write_files(tmp_path, yolo()))


def test_no_label_is_dropped_without_a_count(tmp_path):
    boxes = [[10, 20, 20, 40], [10, 20, 20, 40], [5, 5, 0, 9], [200, 5, 9, 9], [95, 5, 9, 9], "wrong"]
    dataset = read(
        write_files(tmp_path, {"a.jpg": None, "a.json": coco({"bbox": box} for box in boxes)}), skip_bad=True
    )
    assert dataset.target_count == 3
    assert faults(dataset) == {
        "Faulty labels": 1,
        "Labels with no area": 1,
        "Labels outside their image": 1,
        "Labels that reach past their image's edge": 1,
        "Labels that repeat another exactly": 1,
    }


def test_an_edit_of_the_same_size_and_date_is_seen(tmp_path):
    labels = write_files(tmp_path, yolo()) / "labels" / "a.txt"
    first, stamp = rows(read(tmp_path)), labels.stat()
    labels.write_bytes(YOLO_LINE.replace("0 0.2", "0 0.3").encode())
    os.utime(labels, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert (first[0][2], rows(read(tmp_path))[0][2]) == (BOX, (20, 20, 40, 60))


def test_sizes_are_those_of_the_image_once_turned_by_exif(tmp_path):
    write_files(tmp_path, {"a.json": coco()})
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 80)).save(tmp_path / "a.jpg", exif=exif)
    dataset = read(tmp_path)
    assert (dataset.images[0].width, dataset.images[0].height) == (80, 100)
    assert faults(dataset) == {"Images whose labels state another size": 1}


def test_flags_and_ignore_regions_survive(tmp_path):
    lines = [f"10,20,20,{height},{rest},0,0," for height, rest in enumerate(("1,4", "0,4", "0,0", "0,11"), 1)]
    dataset = read(write_files(tmp_path / "drone", {"images/a.jpg": None, "annotations/a.txt": "\n".join(lines)}))
    region = Flag.IGNORE_REGION
    assert [row[1::2] for row in rows(dataset)] == [("", region), ("", region | 1), ("car", 0), ("car", Flag.CROWD)]
    assert (dataset.oblique, dataset.protocol) == (True, "visdrone")

    files = {"a.jpg": None, "a.xml": voc(BNDBOX + "<difficult>1</difficult><part><bndbox/></part>")}
    files |= {"b.jpg": None, "b.xml": voc(BNDBOX, name="DontCare")}
    assert rows(read(write_files(tmp_path / "voc", files))) == [("a.jpg", "ship", BOX, 1), ("b.jpg", "", BOX, region)]

    files = {"a.jpg": None, "a.json": coco([{"iscrowd": 1, "area": 55, "segmentation": {"counts": "x"}}])}
    crowd = read(write_files(tmp_path / "coco", files), oriented=True).images[0].objects
    assert (crowd.flags.tolist(), crowd.areas.tolist()) == ([Flag.CROWD], [55])


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": voc("<robndbox><cx>50</cx><cy>40</cy><w>50</w><h>10</h><angle>0.6435011</angle></robndbox>")},
        {"a.txt": "33 21 73 51 67 59 27 29 ship 0"},
        {"a.txt": "0 0.33 0.2625 0.73 0.6375 0.67 0.7375 0.27 0.3625"},
        {"a.json": coco([{"bbox": [27, 21, 46, 38], "segmentation": [[33, 21, 53, 36, 73, 51, 67, 59, 27, 29]]}])},
        {"a.csv": 'geometry\n"POLYGON ((33 21, 73 51, 67 59, 27 29, 33 21))"'},
    ],
)
def test_corners_are_kept_only_if_oriented(tmp_path, files):
    write_files(tmp_path, files | {"a.jpg": None})
    upright, oriented = read(tmp_path).images[0].objects, read(tmp_path, oriented=True)
    assert upright.corners is None
    assert upright.boxes[0] == pytest.approx([27, 21, 73, 59], abs=1e-4)
    corners = np.round(oriented.images[0].objects.corners[0], 3).tolist()
    assert sorted(corners) == [[27, 29], [33, 21], [67, 59], [73, 51]]
    assert oriented.rotated


def test_classes_are_renamed_merged_kept_and_ignored(tmp_path):
    lines = [
        f"{x} 2 9 2 9 9 {x} 9 {name}" for x, name in enumerate(("ship", "Ship", "ship", "van", "car", "dam", "tree"))
    ]
    write_files(tmp_path, {"a.jpg": None, "a.txt": "\n".join(lines)})
    assert read(tmp_path).written == {"ship": 3, "car": 1, "dam": 1, "tree": 1, "van": 1}
    merged = {"van": "vehicle", "CAR": "vehicle"}
    dataset = read(tmp_path, rename=merged, classes=("vehicle", "ship", "storage tank"), ignore_classes=("dam",))
    assert dataset.classes == ("vehicle", "ship", "storage-tank")
    assert dataset.images[0].objects.labels.tolist() == [1, 1, 1, 0, 0, -1]
    assert faults(dataset) == {"Labels of classes that were not kept": 1}
    assert dataset.with_classes(["Ship"]).images[0].objects.labels.tolist() == [0, 0, 0, -1]
    assert dataset.with_classes(["Ship", "SHIP", "vehicle"]).images[0].objects.labels.tolist() == [2, 2, -1]
    with pytest.raises(SkyspotError, match=r"--classes: there is no class 'boat'.*ship"):
        read(tmp_path, classes=("boat",))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("damaged"), {"a.jpg": None})


@pytest.mark.parametrize("layout", ["nwpu", "dota", "voc", "yolo", "coco", "csv"])
@given(at=st.floats(0, 1), length=st.integers(0, 4), junk=st.text('09-.e ,;"[]{}<>()\n\0x²', max_size=4))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(scratch, layout, at, length, junk):
    name, body = next((name, body) for name, body in LAYOUTS[layout].items() if body)
    start = int(at * len(body))
    labels = scratch / f"a{os.path.splitext(name)[1]}"  # noqa: PTH122
    labels.write_text(body[:start] + junk + body[start + length :], "utf-8")
    try:
        dataset = read(scratch / "a.jpg", labels=labels, format=layout)
    except SkyspotError as error:
        assert labels.name in str(error)
    else:
        assert (dataset.images[0].objects.sizes > 0).all()


@pytest.mark.parametrize(
    ("data", "options", "images", "written", "splits"),
    [
        ("nwpu-vhr10", {}, 520, 3188, (390, 130)),
        ("nwpu-vhr10/annotations.json", {}, 520, 3210, (390, 130)),
        ("visdrone2019-det", {}, 200, 7453 + 4461, (140, 60)),
        ("dota", {}, 4, 762, (0, 0)),
        ("dota/tiles", {}, 6, 540, (0, 0)),
        ("dior", {}, 1, 1, (1, 0)),
        ("hit-uav", {}, 120, 1106, (84, 18)),
        ("hit-uav", {"oriented": True}, 120, 1106, (84, 18)),
        ("airbus-aircraft", {}, 12, 526, (0, 0)),
        ("geotiff/deepforest/OSBS_029.tif", {"labels": "OSBS_029.csv"}, 1, 61, (0, 0)),
        ("geotiff/deepforest/OSBS_029.tif", {"labels": "OSBS_029.xml"}, 1, 61, (0, 0)),
        ("geotiff/deepforest/australia.tif", {}, 1, 1, (0, 0)),
        ("geotiff/solaris/sample_geotiff.tif", {"labels": "geotiff_labels.geojson"}, 1, 43, (0, 0)),
        (
            "geotiff/solaris/sample_geotiff_custom_proj.tif",
            {"labels": "geotiff_custom_proj_labels.geojson"},
            1,
            19,
            (0, 0),
        ),
    ],
)
def test_public_sets_read_untouched(sample_data, data, options, images, written, splits):
    if "labels" in options:
        options = {"labels": (sample_data / data).with_name(options["labels"])}
    dataset = read(sample_data / data, **options)
    assert (len(dataset.images), sum(dataset.written.values())) == (images, written)
    assert tuple(len(dataset.declared(split).images) for split in ("train", "val")) == splits


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        ([r"C:\set\train\a.jpg", r"c:\Set\val\b.jpg"], ["train/a.jpg", "val/b.jpg"]),
        ([r"C:\a.jpg"], ["a.jpg"]),
        ([r"C:\train\a.jpg", r"D:\val\b.jpg", r"\\nas\set\c.jpg"], ["C/train/a.jpg", "D/val/b.jpg", "nas/set/c.jpg"]),
    ],
)
def test_images_are_named_alike_by_windows_rules(monkeypatch, paths, names):
    monkeypatch.setattr(folders, "os", SimpleNamespace(path=ntpath, sep=ntpath.sep))
    assert [file.name for file in folders.named_images(paths, [None] * len(paths))] == names
