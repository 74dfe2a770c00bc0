"""Accuracy after a given number of minutes. skyspot scores every side, on the whole validation split."""

import json
import shutil
from pathlib import Path

import shapely
from harness.bench import NWPU, OURS, Bench
from harness.results import CORES
from harness.timing import SKYSPOT, measure, usage_figures

import skyspot
from skyspot.formats.reading import read_dataset
from skyspot.formats.trained_on import held_out

VISDRONE, HIT_UAV, AIRBUS = "visdrone2019-det", "hit-uav", "airbus-aircraft"
DATA_SETS = (NWPU, VISDRONE, HIT_UAV, AIRBUS)
TUNED_RIVAL, GPU_RIVAL = "ultralytics-tuned", "ultralytics-tuned-for-gpu"
TRAINERS = (OURS, TUNED_RIVAL, "ultralytics-defaults")
BY_SEED, OVER_SEEDS = "Training, by seed", "Training, over seeds"

# In these samples a class of a few objects swings the mean, so they are also scored without such classes.
MAIN_CLASSES = {
    HIT_UAV: {"classes": ("Person", "Car", "Bicycle"), "split": "val,test"},
    AIRBUS: {"classes": ("Airplane",)},
}
CLEARANCE_PX = 32

TUNED = {
    "optimizer": "AdamW",
    "lr0": 0.001,
    "warmup_epochs": 0.5,
    "warmup_bias_lr": 0,
    "scale": 0.3,
    "close_mosaic": 0,
    "cache": "ram",
    "freeze": ["0.m.0", "0.m.1", "0.m.4"],  # the stem and the first stage
    "val": False,  # only at the end
    "max_det": 1000,
}
TUNED_BY_DATA = {
    NWPU: {"imgsz": 416, "batch": 8, "nbs": 8, "flipud": 0.5},
    VISDRONE: {"imgsz": 800, "batch": 2, "nbs": 2},  # its views are oblique, so never upside down
}
TUNED_FOR_GPU = {"imgsz": 640, "batch": 32, "nbs": 32, "workers": CORES}

Figures = dict[str, list[float]]


def run(bench: Bench) -> None:
    for data in bench.options.sets:
        for trainer in bench.options.trainers:
            if trainer == OURS or data in TUNED_BY_DATA:
                train(bench, data, trainer, bench.options.minutes)


def train(bench: Bench, data: str, trainer: str, minutes: float) -> None:
    """One run for each seed. The row over seeds also takes in those that an earlier command left in the results."""
    labels = {"Data": data, "Minutes": f"{minutes:g}", "Trainer": trainer}
    for seed in bench.options.seeds:
        folder = bench.run_folder(data, trainer, minutes, seed)
        shutil.rmtree(folder, ignore_errors=True)
        if trainer == OURS:
            figures = train_skyspot(bench, data, minutes, seed, folder)
        else:
            figures = train_ultralytics(bench, data, minutes, seed, folder, trainer)
        bench.results.add(BY_SEED, labels | {"Seed": str(seed)}, figures)
    seeds = [row["figures"] for row in bench.results.tables[BY_SEED] if labels.items() <= row["labels"].items()]
    pooled = {name: [value for one in seeds for value in one[name]] for name in figures}
    bench.results.add(OVER_SEEDS, labels, {"Seeds": [len(seeds)], **pooled})


def train_skyspot(bench: Bench, data: str, minutes: float, seed: int, folder: Path) -> Figures:
    source = bench.data / data
    usage = measure(SKYSPOT, "train", source, "-o", folder, "--minutes", minutes, "--seed", seed)
    (folder / "train.log").write_text(usage.output, encoding="utf-8")
    figures = evaluate(source, folder, model=folder) | usage_figures([usage])
    detector = skyspot.load(folder)
    figures["Bits"] = [8 if detector.info.precision == "int8" else 32]
    if data in MAIN_CLASSES:
        figures["mAP50 of main classes"] = [100 * skyspot.evaluate(source, folder, **MAIN_CLASSES[data]).scores.map50]
    if data == AIRBUS:
        figures["False alarms per empty megapixel"] = [false_alarm_rate(detector, source)]
    return figures


def train_ultralytics(bench: Bench, data: str, minutes: float, seed: int, folder: Path, trainer: str) -> Figures:
    """Its clock leaves out starting and the final validations, which skyspot's minutes include."""
    settings = {"data": str(bench.as_yolo(data)), "time": minutes / 60, "seed": seed, "plots": False}
    if trainer in (TUNED_RIVAL, GPU_RIVAL):
        settings |= TUNED | TUNED_BY_DATA[data] | (TUNED_FOR_GPU if trainer == GPU_RIVAL else {})
    usage = bench.rivals.script("train_ultralytics.py", folder, json.dumps(settings), tuned=trainer == TUNED_RIVAL)
    (folder / "train.log").write_text(usage.output, encoding="utf-8")
    figures = evaluate(bench.data / data, folder, detections=folder / "detections.csv") | usage_figures([usage])
    return figures | {"mAP50 by its own scorer": [100 * json.loads((folder / "own.json").read_text())["map50"]]}


def evaluate(data: Path, folder: Path, **what: Path) -> Figures:
    scores = skyspot.evaluate(data, **what).to_json()
    (folder / "evaluation.json").write_text(json.dumps(scores, indent=1))
    return {"mAP50": [100 * scores["map50"]], "mAP": [100 * scores["map"]]}


def false_alarm_rate(detector: skyspot.Detector, data: Path) -> float:
    """Detections at the default threshold, per megapixel of held-out ground over `CLEARANCE_PX` from every label."""
    alarms, pixels = 0, 0.0
    for image in held_out(read_dataset(data), detector.info.trained_on)[0].images:
        empty = image.ground - shapely.union_all(shapely.box(*image.objects.boxes.T)).buffer(CLEARANCE_PX)
        alarms += int(shapely.intersects_xy(empty, detector.detect(image.path).centers).sum())
        pixels += empty.area
    return 1e6 * alarms / pixels
