"""Training, validation and test parts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from skyspot.formats.dataset import SPLITS, Dataset


@dataclass(frozen=True)
class Splits:
    train: Dataset
    val: Dataset
    test: Dataset
    description: str


@dataclass(frozen=True)
class TrainedOn:
    images: tuple[str, ...] = ()


def split_dataset(
    dataset: Dataset, fractions: tuple[float, float, float] = (0.8, 0.2, 0.0), seed: int = 0, *, resplit: bool = False
) -> Splits:
    if dataset.declared("val").images and not resplit:
        train, val, test = (dataset.declared(split) for split in SPLITS)
        return Splits(train, val, test, "the declared splits")
    order = np.random.default_rng(seed).permutation(len(dataset.images))
    parts = np.split(order, (np.cumsum(fractions)[:2] * len(order)).round().astype(int))
    train, val, test = (dataset.with_images(dataset.images[index] for index in sorted(part)) for part in parts)
    return Splits(train, val, test, "split by scene")


def record_training(dataset: Dataset) -> TrainedOn:
    return TrainedOn(tuple(image.name for image in dataset.images))


def held_out(dataset: Dataset, trained_on: Sequence[TrainedOn], split: str | None = None) -> tuple[Dataset, str]:
    if (declared := dataset.declared(split or "val")).images:
        return declared, f"the declared {split or 'val'} split"
    seen = {name for record in trained_on for name in record.images}
    return dataset.with_images(i for i in dataset.images if i.name not in seen), "all that the model did not train on"
