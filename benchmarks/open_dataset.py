"""Time opening a generated data set of DIOR's size, and the same images with ten times the objects.

python benchmarks/open_dataset.py [--images N] [--objects N] [--formats voc,yolo,coco,dota,csv]
"""

import argparse
import io
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from skyspot.formats import coco, dota, voc, yolo
from skyspot.formats.dataset import LabelledImage
from skyspot.formats.reading import read_dataset
from skyspot.formats.writing import open_writer
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

SIDE_PX = 800
LABEL_NAMES = {"voc": "Annotations", "yolo": "labels", "dota": "labelTxt", "coco": "labels.json", "csv": "labels.csv"}
CLASSES = [f"class-{number}" for number in range(20)]


def write_pictures(folder: Path, count: int) -> list[Path]:
    picture = io.BytesIO()
    Image.new("RGB", (SIDE_PX, SIDE_PX)).save(picture, "JPEG", optimize=True)
    folder.mkdir()
    paths = [folder / f"{number:05}.jpg" for number in range(count)]
    for path in paths:
        path.write_bytes(picture.getvalue())
    return paths


def write_labels(pictures: list[Path], count: int, label_format: str, out: Path) -> None:
    generator = np.random.default_rng(0)
    starts = generator.integers(0, SIDE_PX - 100, (count, 2))
    boxes = np.hstack([starts, starts + generator.integers(4, 100, (count, 2))])
    objects = Detections(boxes, labels=generator.integers(len(CLASSES), size=count))
    images = [
        LabelledImage(path.name, path, SIDE_PX, SIDE_PX, objects[number :: len(pictures)])
        for number, path in enumerate(pictures)
    ]
    if label_format == "csv":
        with open_writer(out, classes=CLASSES, scored=False) as writer:
            for image in images:
                writer.append(SceneHeader(image.name, SIDE_PX, SIDE_PX), image.objects)
    else:
        {"voc": voc, "yolo": yolo, "coco": coco, "dota": dota}[label_format].write(images, CLASSES, out, scored=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=23_000)
    parser.add_argument("--objects", type=int, default=190_000)
    parser.add_argument("--formats", default="voc")
    arguments = parser.parse_args()

    print("format   images    objects  wall s   CPU s")
    with tempfile.TemporaryDirectory() as folder:
        pictures = write_pictures(Path(folder) / "images", arguments.images)
        for label_format in arguments.formats.split(","):
            for count in (arguments.objects, 10 * arguments.objects):
                labels = Path(folder) / LABEL_NAMES[label_format]
                write_labels(pictures, count, label_format, labels)
                wall, cpu = time.perf_counter(), time.process_time()
                found = read_dataset(folder).target_count
                wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
                assert found == count
                print(f"{label_format:6} {len(pictures):8,} {count:10,} {wall:7.2f} {cpu:7.2f}", flush=True)
                (shutil.rmtree if labels.is_dir() else Path.unlink)(labels)


if __name__ == "__main__":
    main()
