"""Detections in the formats of benchmarks and labelling tools, through each format's own module."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from skyspot.formats.dataset import LabelledImage
from skyspot.formats.layers.table import Layer
from skyspot.geometry import Detections


def write(layer: Layer, path: Path, format_name: str) -> None:
    module = import_module(f"skyspot.formats.{format_name}")
    module.write(_images(layer), layer.contents.classes, path, scored=layer.contents.scored)


def _images(layer: Layer) -> Iterator[LabelledImage]:
    for scene in layer.spool.scenes:
        if scene.report and scene.report.status == "failed":
            continue  # an empty label file would say that the scene holds nothing
        header, objects = scene.header, Detections.concatenate(list(layer.spool.read(scene)))
        yield LabelledImage(header.name, Path(header.name), header.width, header.height, objects)
