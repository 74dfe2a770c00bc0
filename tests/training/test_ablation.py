import csv
import json

import pytest
from toy_data import QUICK, write_squares

import skyspot
from skyspot.report.ablation import Variant, figures, markdown

STUDY = """
[changes]
"=wide" = { neck_width = 48 }
big = { batch = 16 }
[tables.piled]
cumulative = true
[tables.alone]
rows = ["=wide"]
"""


def test_a_study_gives_equal_steps_shares_runs_and_resumes_run_by_run(tmp_path):
    data = write_squares(tmp_path / "data").parent
    (study := tmp_path / "mine.toml").write_text(STUDY)
    out = tmp_path / "out"
    skyspot.ablate(data, study, out, table="alone", seeds=1, epochs=1, settings=QUICK)
    done = {path: path.stat().st_mtime_ns for path in out.glob("variants/*/*/model.onnx")}
    with pytest.raises(skyspot.SkyspotError, match="already exists"):
        skyspot.ablate(data, study, out, seeds=1, epochs=1, settings=QUICK)
    with pytest.raises(skyspot.SkyspotError, match="epochs = 1"):
        skyspot.ablate(data, study, out, seeds=1, epochs=2, settings=QUICK, resume=True)

    skyspot.ablate(data, study, out, seeds=2, epochs=1, settings=QUICK, resume=True)
    assert len(done) == 2
    assert all(path.stat().st_mtime_ns == written for path, written in done.items())
    assert [json.loads(path.read_text())["steps"] for path in out.glob("variants/*/*/scores.json")] == [4] * 6
    with (out / "mine-piled.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["variant"] for row in rows] == ["baseline", "'+ =wide", "'+ big"]
    assert float(rows[0]["GFLOPs"]) < float(rows[1]["GFLOPs"]) == float(rows[2]["GFLOPs"])
    assert float(rows[0]["ms"]) > 0
    assert "| =wide |" in (out / "mine-alone.md").read_text(encoding="utf-8")


def variant(name, *seeds):
    def scores(ap50s):
        classes = {name: {"objects": 5, "ap50": ap, "ap": ap / 2} for name, ap in zip("a|<", ap50s, strict=True)}
        mean = sum(ap50s) / 3
        run = {"steps": 9, "split": "val", "objects": 15, "on_tiles": False, "protocol": "default"}
        return run | {"precision": 1, "recall": 1, "map50": mean, "map": mean / 2, "classes": classes}

    return Variant(name, [scores(ap50s) for ap50s in seeds], 2_000_000, 1.0, 5.0)


def test_a_row_has_the_spread_over_seeds_and_the_paired_test_over_classes():
    baseline = variant("baseline", (0.4, 0.5, 0.6), (0.5, 0.6, 0.7))
    better = variant("better", (0.5, 0.7, 0.9), (0.6, 0.8, 1.0))
    row = figures(better, baseline)
    assert (row["mAP50"], row["mAP50 sd"], row["mAP50 gain"]) == pytest.approx((75, 50**0.5, 20))
    assert row["t over classes"] == pytest.approx(-20 / (10 / 3**0.5))  # gains of 10, 20 and 30
    assert r"| AP50 a | AP50 \| | AP50 \< |" in markdown([baseline, better])


def test_overwriting_a_study_removes_only_its_own_files_and_only_for_a_job_that_can_run(tmp_path):
    labels = write_squares(tmp_path / "data")
    (study := tmp_path / "mine.toml").write_text(STUDY)
    out = tmp_path / "out"
    options = {"table": "alone", "seeds": 1, "epochs": 1, "settings": QUICK}
    skyspot.ablate(labels.parent, study, out, **options)
    (out / "results.csv").write_text("mine")
    before = sorted(out.rglob("*"))
    with pytest.raises(skyspot.SkyspotError, match="tpu"):
        skyspot.ablate(labels.parent, study, out, overwrite=True, device="tpu", **options)
    labels.write_text(labels.read_text().replace("scene0.tif,red", "scene0.tif,blue", 1))
    with pytest.raises(skyspot.SkyspotError, match="cannot be compared"):
        skyspot.ablate(labels.parent, study, out, resume=True, **options)
    assert sorted(out.rglob("*")) == before

    skyspot.ablate(labels.parent, study.rename(tmp_path / "next.toml"), out, overwrite=True, **options)
    assert sorted(path.name for path in out.glob("*.csv")) == ["next-alone.csv", "results.csv"]
