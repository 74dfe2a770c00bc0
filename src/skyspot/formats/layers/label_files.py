"""Detections in the formats of benchmarks and labelling tools, through each format's own module."""

import tempfile
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path, PurePosixPath

from skyspot.formats.dataset import LabelledImage
from skyspot.formats.label_files import with_stems
from skyspot.formats.layers.layer import Layer
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

SUBMISSION_FORMATS = ("dota", "visdrone")


def write(layer: Layer, path: Path, format_name: str) -> None:
    scored = layer.contents.scored and format_name != "yolo"  # labelling tools reject a line with a sixth field
    # A benchmark's server knows an image by its stem alone. Folders stay only where they tell images apart.
    stems = {PurePosixPath(scene.header.name).stem.casefold() for scene in layer.spool.scenes}
    bare = scored and format_name in SUBMISSION_FORMATS and len(stems) == len(layer.spool.scenes)
    images = _images(layer, bare)
    import_module(f"skyspot.formats.{format_name}").write(images, layer.contents.classes, path, scored=scored)


def check_classes(classes: Sequence[str], format_name: str) -> None:
    """Let a format refuse class names that it cannot hold, by writing it with no images."""
    with tempfile.TemporaryDirectory() as folder:
        import_module(f"skyspot.formats.{format_name}").write([], classes, Path(folder) / "trial", scored=True)


def check_names(headers: Sequence[SceneHeader]) -> None:
    """Refuse scenes whose names differ only in their suffixes, which these formats drop."""
    list(with_stems(LabelledImage(header.name, Path(header.name), 0, 0, Detections()) for header in headers))


def _images(layer: Layer, bare_names: bool) -> Iterator[LabelledImage]:
    for scene in layer.spool.scenes:
        if scene.report and scene.report.status == "failed":
            continue  # an empty label file would say that the scene holds nothing
        header, objects = scene.header, Detections.concatenate(list(layer.spool.read(scene)))
        if layer.contents.oriented:  # also where nothing was found
            objects = objects.replace(corners=objects.outlines)
        name = PurePosixPath(header.name).name if bare_names else header.name
        yield LabelledImage(name, Path(header.name), header.width, header.height, objects)
