"""Bring a model's detections into a data set's classes, by name."""

import logging
from collections.abc import Sequence

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset
from skyspot.formats.text import listed
from skyspot.geometry import NO_CLASS

log = logging.getLogger(__name__)


def match_classes(model_classes: Sequence[str], dataset: Dataset) -> np.ndarray:
    """(model classes,) each one's index in the data, or `NO_CLASS`."""
    labels = np.array([dataset.class_index(name) for name in model_classes])
    if (labels == NO_CLASS).all():
        raise SkyspotError(
            f"The model finds {listed(model_classes)}, but the labels are of {listed(dataset.classes)}: no name is "
            "in both. Give the labels the model's names with --rename OLD=NEW."
        )
    if extra := [name for name, label in zip(model_classes, labels, strict=True) if label == NO_CLASS]:
        log.warning("The data has no class called %s, so those detections are not scored.", listed(extra))
    if unknown := [name for label, name in enumerate(dataset.classes) if label not in labels]:
        log.warning(
            "The model has no class called %s, so any such objects count as missed. "
            "--rename OLD=NEW matches names, and --classes leaves classes out.",
            listed(unknown),
        )
    return labels
