"""Read a labelled data set."""

import re
from pathlib import Path

import numpy as np
from PIL import Image

from skyspot.formats.dataset import SPLITS, Dataset, LabelledImage
from skyspot.formats.options import DEFAULT_OPTIONS, ReadOptions
from skyspot.geometry import Detections

CLASSES = (
    "airplane,ship,storage tank,baseball diamond,tennis court,basketball court,ground track field,harbor,bridge,vehicle"
)


def read_dataset(data: str | Path, options: ReadOptions = DEFAULT_OPTIONS) -> Dataset:
    root = Path(data)
    lists = {split: root / "splits" / f"{split}.txt" for split in SPLITS}
    splits = {name: split for split, file in lists.items() if file.exists() for name in file.read_text().split()}
    images = []
    for path in sorted((root / "positive image set").iterdir()):
        text = (root / "ground truth" / f"{path.stem}.txt").read_text()
        rows = np.array(re.findall(r"\d+", text), float).reshape(-1, 5)
        with Image.open(path) as image:
            objects = Detections(rows[:, :4], labels=rows[:, 4] - 1)
            images.append(LabelledImage(path.name, path, *image.size, objects, split=splits.get(path.name)))
    return Dataset(tuple(CLASSES.split(",")), tuple(images), "nwpu")
