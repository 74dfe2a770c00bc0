"""Time COCO's twelve numbers in skyspot, pycocotools and (if installed) hotcoco, on the same generated data.

    python benchmarks/scoring.py [--images 5000]

Each scorer starts from its own in-memory form of the data, so reading files is not timed.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from skyspot.geometry import Detections, Flag
from skyspot.scoring.protocols import PROTOCOLS
from skyspot.scoring.scores import score

SIDE_PX = 800
DETECTIONS_PER_IMAGE = 100


def generate(images: int, classes: int, objects: int) -> tuple[list[Detections], list[Detections]]:
    """Half of the detections are jittered copies of labels, scored by how close they are; half are strays."""
    rng = np.random.default_rng(0)

    def boxes(count: int) -> np.ndarray:
        corners = rng.uniform(0, SIDE_PX, (count, 2))
        return np.hstack([corners, corners + rng.lognormal(3.3, 0.8, (count, 1)) * rng.uniform(0.7, 1.4, (count, 2))])

    truth, found, half = [], [], DETECTIONS_PER_IMAGE // 2
    for _ in range(images):
        count = 1 + rng.poisson(objects - 1)
        labels = Detections(
            boxes(count),
            labels=rng.choice(rng.integers(classes, size=3), count),
            flags=Flag.CROWD * (rng.random(count) < 0.01),
        )
        seen, slack = labels[rng.integers(count, size=half)], rng.uniform(0.02, 0.3, half)
        jittered = seen.boxes + np.tile(seen.sizes, 2) * slack[:, None] * rng.uniform(-1, 1, (half, 4))
        scores = np.concatenate([rng.uniform(0.3, 1, half) * (1 - 3 * slack), rng.uniform(0, 0.5, half)])
        truth.append(labels)
        found.append(
            Detections(np.vstack([jittered, boxes(half)]), scores, np.r_[seen.labels, rng.integers(classes, size=half)])
        )
    return truth, found


def write_coco(truth: list[Detections], found: list[Detections], classes: int, folder: Path) -> tuple[str, str]:
    def records(tables: list[Detections]) -> list[dict]:
        return [
            {
                "image_id": image,
                "category_id": int(label) + 1,
                "bbox": box.tolist(),
                "score": float(confidence),
                "iscrowd": int(flag != 0),
            }
            for image, table in enumerate(tables, 1)
            for box, confidence, label, flag in zip(
                np.hstack([table.boxes[:, :2], table.sizes]), table.scores, table.labels, table.flags, strict=True
            )
        ]

    labels = {
        "images": [
            {"id": i + 1, "file_name": f"{i}.png", "width": SIDE_PX, "height": SIDE_PX} for i in range(len(truth))
        ],
        "categories": [{"id": i + 1, "name": str(i)} for i in range(classes)],
        "annotations": [
            row | {"id": i, "area": row["bbox"][2] * row["bbox"][3]} for i, row in enumerate(records(truth), 1)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    (folder / "results.json").write_text(json.dumps(records(found)))
    return str(folder / "labels.json"), str(folder / "results.json")


def coco_scorer(package: str, labels: str, results: str) -> Callable[[], list[float]]:
    if package == "hotcoco":
        from hotcoco import COCO, COCOeval
    else:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    truth = COCO(labels)
    found = truth.loadRes(results)

    def run() -> list[float]:
        evaluation = COCOeval(truth, found, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        return list(evaluation.stats)

    return run


def timed(scorer: Callable[[], list[float]]) -> tuple[float, float, np.ndarray]:
    wall, cpu = time.perf_counter(), time.process_time()
    numbers = scorer()
    return time.perf_counter() - wall, time.process_time() - cpu, np.array(numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=20)
    parser.add_argument("--objects", type=int, default=8, help="the mean number in an image")
    options = parser.parse_args()
    truth, found = generate(options.images, options.classes, options.objects)
    names = [str(label) for label in range(options.classes)]

    runs = {"skyspot": timed(lambda: list(score(truth, found, names, PROTOCOLS["coco"]).official.values()))}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        files = write_coco(truth, found, options.classes, Path(folder))
        for package in filter(importlib.util.find_spec, ("hotcoco", "pycocotools")):
            runs[package] = timed(coco_scorer(package, *files))

    print(f"{options.images:,} images, {sum(map(len, truth)):,} labels, {sum(map(len, found)):,} detections")
    print(f"{'':12} {'seconds':>8} {'CPU s':>8} {'speed-up':>9} {'AP':>9} {'largest difference':>19}")
    reference_s, _, reference = runs["pycocotools"]
    for name, (wall_s, cpu_s, numbers) in runs.items():
        difference = np.abs(numbers - reference).max()
        print(f"{name:12} {wall_s:8.2f} {cpu_s:8.2f} {reference_s / wall_s:8.1f}x {numbers[0]:9.6f} {difference:19.1e}")
    print("torch imported:", "torch" in sys.modules)


if __name__ == "__main__":
    main()
