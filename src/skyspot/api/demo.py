"""The whole job on generated imagery: label, train, scan, map and score."""

from dataclasses import dataclass
from pathlib import Path

from skyspot.api.demo_scene import CLASSES, write_scene
from skyspot.api.evaluate import evaluate
from skyspot.api.result import Result
from skyspot.api.train import train
from skyspot.errors import needs_train_extra
from skyspot.files import refuse_existing, replacing, user_path
from skyspot.formats.writing import open_writer
from skyspot.imagery import open_scene
from skyspot.progress import Progress, silent

# The shapes are simple and small, so half of the default network learns them from random weights, with no download.
_SETTINGS = {
    "backbone_weights": "random",
    "strides_px": (8, 16),
    "neck_width": 64,
    "scale": 1,
    "crop_px": 128,
    "batch": 8,
}


@dataclass(frozen=True)
class Demo:
    found: Result
    drawn: int
    map50: float
    layer: Path
    picture: Path


def demo(out: str | Path, *, minutes: float = 1.0, overwrite: bool = False, progress: Progress = silent) -> Demo:
    """Train on one generated scene for `minutes`, and scan a second one. Everything is written to the folder `out`."""
    folder = user_path(out)
    refuse_existing(folder, overwrite)
    with needs_train_extra("The demo"):
        import skyspot.training.start  # noqa: F401

    progress("Drawing two scenes", 0)
    scene, labels, _ = _write_labelled(folder, "training", side_px=2048, seed=0)
    new_scene, truth, drawn = _write_labelled(folder, "new", side_px=1536, seed=1)
    run = folder / "run"
    detector = train(
        scene, run, labels=labels, aoi="all", minutes=minutes, settings=_SETTINGS, overwrite=True, progress=progress
    )

    progress("Scanning the new scene", 1)
    found = detector.detect(new_scene)
    layer, picture = folder / "found.gpkg", folder / "found.png"
    found.save(layer, overwrite=True)
    found.plot(picture, overwrite=True)
    return Demo(found, drawn, evaluate(new_scene, run, labels=truth, aoi="all").scores.map50, layer, picture)


def _write_labelled(folder: Path, name: str, side_px: int, seed: int) -> tuple[Path, Path, int]:
    scene_path, labels_path = folder / f"{name}.tif", folder / f"{name}-labels.gpkg"
    with replacing(scene_path) as draft:
        objects = write_scene(draft, side_px, seed)
    with open_scene(scene_path) as scene, open_writer(labels_path, classes=CLASSES, scored=False) as writer:
        writer.append(scene.header, objects)
    return scene_path, labels_path, len(objects)
