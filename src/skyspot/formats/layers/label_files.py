"""Detections in the formats of benchmarks and labelling tools, through each format's own module."""

import tempfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

from skyspot.formats.dataset import LabelledImage
from skyspot.formats.label_files import with_stems
from skyspot.formats.layers.table import Layer
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader


def write(layer: Layer, path: Path, format_name: str) -> None:
    scored = layer.contents.scored and format_name != "yolo"  # labelling tools reject a line with a sixth field
    import_module(f"skyspot.formats.{format_name}").write(_images(layer), layer.contents.classes, path, scored=scored)


def check_classes(classes: Sequence[str], format_name: str) -> None:
    """Let a format refuse class names that it cannot hold, by writing it with no images."""
    with tempfile.TemporaryDirectory() as folder:
        import_module(f"skyspot.formats.{format_name}").write([], classes, Path(folder) / "trial", scored=True)


def check_names(headers: Sequence[SceneHeader]) -> None:
    """Refuse scenes whose names differ only in their suffixes, which these formats drop."""
    list(with_stems(LabelledImage(header.name, Path(header.name), 0, 0, Detections()) for header in headers))


def _images(layer: Layer) -> Iterator[LabelledImage]:
    for scene in layer.spool.scenes:
        if scene.report and scene.report.status == "failed":
            continue  # an empty label file would say that the scene holds nothing
        header, objects = scene.header, Detections.concatenate(list(layer.spool.read(scene)))
        yield LabelledImage(header.name, Path(header.name), header.width, header.height, objects)
