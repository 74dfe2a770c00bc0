import base64
import csv
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from blobs import BlobRuntime, blob_info
from PIL import Image
from rasters import write_raster
from scipy.stats import ttest_rel
from turned import TurnedRuntime
from typer.testing import CliRunner

import skyspot
from skyspot.api.compare import Cost
from skyspot.cli.app import app
from skyspot.errors import SkyspotError
from skyspot.formats.reading import read_dataset
from skyspot.formats.trained_on import record_training
from skyspot.geometry import Detections
from skyspot.report.mistakes import false_alarm_cause, miss_cause
from skyspot.report.run_page import run_page
from skyspot.scoring.outcomes import Outcomes
from skyspot.scoring.precision import precision_curves
from skyspot.scoring.scores import score
from skyspot.spec.architecture import Architecture
from skyspot.table import percent

MARKUP, MATH, OTHER = "</script><b>x", r"$\nosuch{a}$", "_船 {{ 1 }}"
CLASSES = (MARKUP, MATH, OTHER)
IMAGES = [f"&amp; $x^{index}$.png" for index in range(3)]
LABELS = [
    (image, name, 10 + 40 * at, 10 + 9 * row) for row, image in enumerate(IMAGES) for at, name in enumerate(CLASSES)
]


def write_boxes(path, rows, *columns):
    """Each row is an image, a class, the corner of a 20 px box, and any further columns."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "class", "xmin", "ymin", "xmax", "ymax", *columns])
        writer.writerows([image, name, x, y, x + 20, y + 20, *rest] for image, name, x, y, *rest in rows)
    return path


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    for index, image in enumerate(IMAGES):
        Image.new("RGB", (140, 90), (60, 80 + index, 60)).save(folder / image)
    write_boxes(folder / "labels.csv", LABELS)
    return folder


@pytest.fixture
def good(tmp_path):
    """Every object, at scores from 0.9 down to 0.5, and one faint false alarm."""
    rows = [(*label, 0.9 - 0.05 * at) for at, label in enumerate(LABELS)]
    return write_boxes(tmp_path / "good.csv", [*rows, (IMAGES[0], MATH, 60, 60, 0.1)], "score")


@pytest.fixture
def poor(tmp_path):
    rows = [(*label, 0.6) for label in LABELS[:5]]
    return write_boxes(tmp_path / "$poor$.csv", [*rows, (IMAGES[2], MATH, 60, 60, 0.9)], "score")


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def figure_names(tab):
    return tab.locator("figure").evaluate_all("figures => figures.map((figure) => figure.id)")


def chart_text(tab, name):
    address = tab.locator(f"#{name} img").get_attribute("src")
    return [text.strip() for text in ElementTree.fromstring(base64.b64decode(address.partition(",")[2])).itertext()]


def test_the_slider_gives_the_counts_at_each_score(visit, data, good, tmp_path):
    command("evaluate", data, "--detections", good, "-o", tmp_path / "page.html")
    tab = visit(tmp_path / "page.html")
    overall = tab.locator("#slider tbody tr").first.locator("td")
    assert overall.all_inner_texts() == ["All classes", "9", "9", "0", "0", "100.0", "100.0", "100.0"]
    tab.locator("#slider input").press("Home")
    assert overall.all_inner_texts() == ["All classes", "9", "9", "0", "1", "91.7", "100.0", "95.2"]
    tab.locator("#slider input").fill("780")
    assert tab.locator("#slider output").inner_text() == "0.780"
    assert overall.all_inner_texts() == ["All classes", "9", "3", "6", "0", "100.0", "33.3", "50.0"]
    assert set(CLASSES) <= set(tab.locator("#slider td").all_inner_texts())


def test_the_slider_agrees_with_evaluate_to_the_last_digit(visit, data, tmp_path):
    """A recall of 13 in 16 is 81.25%, which languages round in different ways."""
    spots = [(image, 5 + 22 * column, 5 + 22 * row) for image in IMAGES for column in range(6) for row in range(3)]
    labels = [(image, "ship" if at < 16 else "rare", x, y) for at, (image, x, y) in enumerate(spots[:20])]
    write_boxes(data / "labels.csv", labels)
    rows = [(*label, 0.9 - 0.02 * at) for at, label in enumerate(labels[3:])]
    rows += [(image, "rare", x, y, 0.1 + 0.1 * at) for at, (image, x, y) in enumerate(spots[20:27])]
    tab = None
    for lowest in (0, 0.75):  # nothing is wrong from 0.75 up, so the best score of what is left keeps it all
        found = write_boxes(tmp_path / "found.csv", [row for row in rows if row[-1] >= lowest], "score")
        evaluation = skyspot.evaluate(data, detections=found, out=None if tab else tmp_path / "page.html")
        if tab:
            tab.locator("#slider input").fill("750")
        tab, scores = tab or visit(tmp_path / "page.html"), evaluation.scores
        shown = [row.locator("td").all_inner_texts() for row in tab.locator("#slider tbody tr").all()]
        for cells, row in zip(shown, (scores, *scores.classes.values()), strict=True):
            assert cells[4:] == [str(row.false_alarms), *map(percent, (row.precision, row.recall, row.f1))]
        assert lowest or "81.2" in shown[1] + shown[2]
    assert evaluation.summary["Rare classes"].startswith("rare (4):")


def test_a_close_up_says_where_it_is(data, poor):
    figure = skyspot.evaluate(data, detections=poor).page().figures["false-alarms"]
    assert [text.get_text() for text in figure.texts][-2:] == [IMAGES[2], "at 70,70"]


@pytest.mark.parametrize("apart", [False, True])
def test_the_data_page_names_none_of_the_folders_above_the_data(data, tmp_path, apart):
    (data / "cut.png").write_bytes(b"")
    labels = write_boxes(data / "labels.csv", [*LABELS, (IMAGES[0], MATH, 500, 10), ("cut.png", MATH, 5, 5)])
    options = {"labels": labels.rename(tmp_path / "labels.csv")} if apart else {}
    page = skyspot.inspect(data, skip_bad=True, **options).page(settings={"crop_px": 32})
    assert {"cut.png", "labels.csv:11"} <= {place for fault in page.sections[0].faults for place in fault.places}
    assert tmp_path.name not in page.html()


def test_the_score_page_keeps_names_as_text_and_saves_a_figure(visit, data, poor, tmp_path):
    skyspot.evaluate(data, detections=poor, out=tmp_path / "page.html")
    tab = visit(tmp_path / "page.html")
    assert tab.locator("h1").inner_text() == "Scores of $poor$.csv"
    assert figure_names(tab) == [
        *("ap-by-size", "precision-recall", "confusion", "false-alarms", "misses", "detections", "outcomes")
    ]
    assert not tab.locator("b").count()
    assert set(CLASSES) <= set(tab.locator("td").all_inner_texts())
    assert set(CLASSES) <= set(chart_text(tab, "confusion")) & set(chart_text(tab, "precision-recall"))
    with tab.expect_download() as download:
        tab.locator("#confusion a").click()
    assert download.value.suggested_filename == "confusion.svg"
    assert ElementTree.parse(download.value.path()).getroot().tag.endswith("svg")


def test_the_data_page(visit, data, tmp_path):
    write_boxes(data / "labels.csv", [*LABELS, (IMAGES[0], MATH, 10.2, 10), (IMAGES[0], MATH, 500, 10)])
    command("inspect", data, "-o", tmp_path / "page.html", "--set", "crop_px=64", "--set", "mosaic_share=1")
    tab = visit(tmp_path / "page.html")
    assert figure_names(tab) == ["classes", "sizes", "shapes", "objects-per-image", "bands", "samples", "crops"]
    mistakes = tab.locator("section").first.inner_text()
    assert "outside their image" in mistakes and f"{IMAGES[0]} at 20,20" in mistakes and MARKUP in mistakes
    assert set(CLASSES) <= set(chart_text(tab, "classes"))
    assert "crops of 64 px" in tab.locator("#crops").inner_text()


def test_the_comparison_of_files(visit, data, good, poor, tmp_path):
    found = json.loads(command("compare", data, good, poor, "-o", tmp_path / "page.html", "--json"))
    base, other = ([row["ap50"] for row in each["classes"].values()] for each in found["models"].values())
    difference = found["differences"][poor.name]
    assert difference["map50"] == pytest.approx(np.mean(other) - 1)
    assert (difference["t"], difference["p"]) == pytest.approx(tuple(ttest_rel(other, base)))
    assert difference["intervals"]["map50"][0] < difference["map50"] < difference["intervals"]["map50"][1] <= 0
    tab = visit(tmp_path / "page.html")
    assert figure_names(tab) == ["radar", "class-differences", "precision-recall", "places", "side-by-side"]
    assert {*CLASSES, poor.name} <= set(chart_text(tab, "radar"))


def test_a_run_writes_its_page(visit, run):
    tab = visit(run / "report.html")
    scores = json.loads((run / "scores.json").read_text())
    assert tab.locator("h1").inner_text() == f"Training run {run.name}"
    assert tab.locator(".headline dd").first.inner_text() == f"{100 * scores['map50']:.1f}"
    assert {"Box loss", "Class loss", "mAP50, %"} <= set(chart_text(tab, "training"))


def test_a_runs_page_outlives_its_history(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "history.csv").write_text("step;epoch\n1;0,5")  # as a spreadsheet may save it again
    page = run_page(copy)
    assert page.facts["Length"] == "120 steps"


def test_a_model_and_a_file_are_compared_on_what_the_model_did_not_train_on(squares, run, tmp_path):
    skyspot.load(run).detect_to(squares, tmp_path / "found.csv", min_score=0.001)
    comparison = skyspot.compare(squares, tmp_path / "found.csv", run)
    assert [each.scores.images for each in comparison.evaluations.values()] == [2, 2]
    assert comparison.differences[run.name].map50 == pytest.approx(0)
    assert comparison.costs[run.name].parameters == skyspot.describe(run).parameters_fused
    assert comparison.costs["found.csv"].latency_ms is None
    assert "training" in comparison.page().figures
    assert "found.csv" in comparison.facts["Not checked"]
    assert comparison.costs[run.name].runtime == "OpenVINO, float32"


@pytest.fixture
def stand_ins(data, monkeypatch):
    """Models by name, which find nothing. Each has trained on one image."""
    dataset = read_dataset(data)
    models = {
        name: blob_info(
            classes=CLASSES,
            architecture=Architecture(oriented=name != "upright"),
            trained_on=(record_training(dataset.with_images([image])),),
        )
        for name, image in zip(("upright", "turned", "turned too"), dataset.images, strict=True)
    }
    runtimes = {name: BlobRuntime() if name == "upright" else TurnedRuntime() for name in models}
    monkeypatch.setattr("skyspot.api.compare.read_info", models.get)
    monkeypatch.setattr("skyspot.api.compare.open_model", lambda name, _: (runtimes[name], models[name]))
    monkeypatch.setattr("skyspot.api.compare._cost", lambda *_: Cost())


@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize(("other", "left", "overlap"), [("upright", 2, "box"), ("turned too", 0, "polygon")])
def test_all_sides_share_one_protocol_and_only_images_that_none_trained_on(data, other, left, overlap):
    rows = [f"{image},{MARKUP},40,10,70,40,40,70,10,40" for image in IMAGES]
    (data / "labels.csv").write_text("\n".join(["image,class,x1,y1,x2,y2,x3,y3,x4,y4", *rows]))
    for each in skyspot.compare(data, "turned", other).evaluations.values():
        assert [image.name for image in each.dataset.images] == [IMAGES[left]]
        assert each.scores.protocol.overlap == overlap


def test_pages_of_one_class_and_one_16_bit_band_with_nothing_found(tmp_path):
    write_raster(tmp_path / "scene.tif", np.arange(80 * 80, dtype="uint16").reshape(80, 80, 1))
    labels = write_boxes(tmp_path / "labels.csv", [("scene.tif", "ship", 10, 10)])
    nothing = write_boxes(tmp_path / "nothing.csv", [], "score")
    data = tmp_path / "scene.tif"
    assert "crops" in skyspot.inspect(data, labels=labels).page(settings={"crop_px": 32}).figures
    assert "misses" in skyspot.evaluate(data, detections=nothing, labels=labels).page().figures
    comparison = skyspot.compare(data, nothing, nothing, labels=labels)
    assert comparison.to_json()["differences"]["nothing.csv (2)"]["p"] is None
    assert list(comparison.page().figures) == ["precision-recall"]


def test_oriented_objects_are_drawn_by_their_corners(data):
    corners = [40, 10, 70, 40, 40, 70, 10, 40]
    (data / "labels.csv").write_text(f"image,class,x1,y1,x2,y2,x3,y3,x4,y4\n{IMAGES[0]},ship,{str(corners)[1:-1]}")
    figure = skyspot.inspect(data, oriented=True).page(settings={"crop_px": 32}).figures["samples"]
    assert figure.axes[0].patches[0].get_path().vertices[:4].ravel().tolist() == corners


def test_inspect_flags_a_copy_in_another_split_and_a_class_that_cannot_be_learnt(data):
    shutil.copyfile(data / IMAGES[0], data / IMAGES[2])
    (data / "train.txt").write_text("\n".join(IMAGES[:2]))
    (data / "val.txt").write_text("\n".join(IMAGES[1:]))
    write_boxes(data / "labels.csv", [*LABELS, (IMAGES[2], "rare", 5, 60)])
    found = skyspot.inspect(data).to_json()
    doubts = {doubt["reason"]: doubt["places"] for doubt in found["faults"] + found["doubts"]}
    assert doubts["Images listed in two splits, kept in the first of train, val, test"] == (IMAGES[1],)
    assert doubts["Images that are in two splits, under two names"] == (f"{IMAGES[0]} in train is {IMAGES[2]} in val",)
    assert doubts["Classes with no objects in the train split"] == ("rare",)


def test_the_confusion_matrix_and_the_causes_of_errors():
    def boxes(*lefts):
        return [(left, 0, left + 20, 20) for left in lefts]

    truth = Detections(boxes(0, 100, 200, 300, 400, 500, 600), labels=[0, 0, 0, 1, 1, 1, 1])
    # Right; doubled; of another class; off; on nothing; right; too faint; right.
    found = Detections(
        boxes(0, 1, 100, 210, 900, 300, 400, 600), [0.9, 0.8, 0.8, 0.8, 0.8, 0.7, 0.1, 0.7], [0, 0, 1, 0, 1, 1, 1, 1]
    )
    noise = Detections(boxes(*range(0, 900, 30)), np.full(30, 0.2), np.ones(30))
    scores = score([Detections(), truth], [noise, found], ["a", "b"])
    outcomes = Outcomes(scores)
    assert outcomes.confusion().tolist() == [[1, 1, 1], [0, 2, 2], [2, 1, 0]]
    causes = [false_alarm_cause(outcomes, row, "ab") for row in np.flatnonzero(outcomes.false_alarms)]
    assert causes == ["counted twice", "box is off", "labelled a", "nothing labelled here"]
    causes = [miss_cause(outcomes, row, "ab") for row in np.flatnonzero(outcomes.missed)]
    assert causes == ["taken for b", "box is off", "scored only 0.1", "not detected"]
    curves = precision_curves(scores.matcher, scores.matches, np.array(scores.protocol.recall_points))
    assert curves.mean(axis=1) == pytest.approx([row.ap50 for row in scores.classes.values()])


@pytest.mark.parametrize(
    "build",
    [
        lambda out: skyspot.inspect("absent", out=out),
        lambda out: skyspot.evaluate("absent", "absent", out=out),
        lambda out: skyspot.compare("absent", "absent", "absent", out=out),
    ],
)
def test_a_bad_output_is_refused_before_any_input_is_read(build, tmp_path):
    (tmp_path / "page.html").write_text("mine")
    with pytest.raises(SkyspotError, match="already exists"):
        build(tmp_path / "page.html")
    with pytest.raises(SkyspotError, match=r"must end with \.html"):
        build(tmp_path / "page.png")
    assert (tmp_path / "page.html").read_text() == "mine"


def test_figures_are_saved_singly(data, good, tmp_path):
    page = skyspot.evaluate(data, detections=good).page()
    page.save_figure("confusion", tmp_path / "confusion.pdf")
    assert (tmp_path / "confusion.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(SkyspotError, match="already exists"):
        page.save_figure("confusion", tmp_path / "confusion.pdf")
    with pytest.raises(SkyspotError, match=r"Choose from: .*precision-recall"):
        page.save_figure("radar", tmp_path / "radar.pdf")


def test_results_show_themselves_in_a_notebook(data, good, poor):
    found = skyspot.scan(data / IMAGES[0], lambda _: Detections([[5, 5, 25, 25]]), classes=[MARKUP])
    evaluation = skyspot.evaluate(data, detections=good)
    for thing in (found, evaluation, evaluation.scores, skyspot.inspect(data)):
        assert "<td>&lt;/script&gt;&lt;b&gt;x</td>" in thing._repr_html_()
    assert found._repr_html_().startswith('<img src="data:image/jpeg')
    assert "<td>$poor$.csv</td>" in skyspot.compare(data, good, poor)._repr_html_()
    assert Detections(np.ones((30, 4)))._repr_html_().count("<tr>") == 11


def test_the_data_page_needs_no_pytorch(data, tmp_path):
    script = "import sys, skyspot; skyspot.inspect(sys.argv[1]).page(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, data], check=True)


def test_a_network_is_drawn_with_the_blocks_that_it_uses(tmp_path):
    pytest.importorskip("torch")
    command("models", "yolov7-tiny-improved", "--set", "head_block=cot", "-o", tmp_path / "network.svg")
    text = " ".join(ElementTree.parse(tmp_path / "network.svg").getroot().itertext())
    assert all(part in text for part in ("SFC, ELAN, CTA", "Auxiliary head", "Y = D + K", "Head, stride 32"))
