"""Every command as a whole process, and its Python call with the libraries already imported.

Training gets a few steps, so its figures are those of its overhead. `demo` trains by its own clock.
"""

import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness.bench import NWPU, Bench
from harness.paving import TRANSFORM, UTM
from harness.timing import MB_PER_RSS_UNIT, SKYSPOT, measure, usage_figures

import skyspot
from skyspot.formats.writing import SceneReport, open_writer
from skyspot.geometry import Detections
from skyspot.imagery import Georeference, SceneHeader

# A command line and the same job in Python, on a small input and then a large one. `lay_out_inputs` has the files.
CASES = (
    ("inspect few", "inspect('few')"),
    ("inspect nwpu -o out/a.html", "inspect('nwpu', out='out/a.html')"),
    ("convert few -o out/a.json --to coco", "convert('few', 'out/a.json', 'coco')"),
    ("convert nwpu -o out/a --to yolo", "convert('nwpu', 'out/a', 'yolo')"),
    ("detect photo.jpg -m run -o out/a.csv", "load('run').detect('photo.jpg').save('out/a.csv')"),
    ("detect 10000.tif -m run -o out/a.gpkg", "load('run').detect('10000.tif').save('out/a.gpkg')"),
    ("count 100.gpkg", "count('100.gpkg')"),
    ("count 200000.gpkg --zones 100.gpkg -o out/a.csv", "count('200000.gpkg', '100.gpkg', 'out/a.csv')"),
    ("evaluate few -m run", "evaluate('few', 'run')"),
    ("evaluate nwpu -m run -o out/a.html", "evaluate('nwpu', 'run', out='out/a.html')"),
    ("compare few run run/model.onnx", "compare('few', 'run', 'run/model.onnx')"),
    ("compare nwpu run guesses.csv -o out/a.html", "compare('nwpu', 'run', 'guesses.csv', out='out/a.html')"),
    ("explain photo.jpg -m run -o out/a.png", "explain('photo.jpg', 'run', out='out/a.png')"),
    ("explain 3000.tif -m run -o out/a.png", "explain('3000.tif', 'run', out='out/a.png')"),
    ("export run -o out/a.onnx", "export('run', 'out/a.onnx')"),
    ("export run/model.safetensors -o out/a.onnx", "export('run/model.safetensors', 'out/a.onnx')"),
    ("models yolov7-tiny", "describe('yolov7-tiny')"),
    ("models yolo-dcti", "describe('yolo-dcti')"),
    (
        "train few -o out/a --epochs 1 --set quantize=false",
        "train('few', 'out/a', epochs=1, settings={'quantize': False})",
    ),
    ("train nwpu -o out/a --epochs 0.02", "train('nwpu', 'out/a', epochs=0.02)"),
    (
        "ablate few --study study.toml -o out/a --seeds 1 --epochs 0.3",
        "ablate('few', 'study.toml', 'out/a', seeds=1, epochs=0.3)",
    ),
    (
        "ablate nwpu --study study.toml -o out/a --seeds 1 --epochs 0.02",
        "ablate('nwpu', 'study.toml', 'out/a', seeds=1, epochs=0.02)",
    ),
    ("demo -o out/a", "demo('out/a')"),
)
NAMES = tuple(dict.fromkeys(command.split()[0] for command, _ in CASES))
FEW_IMAGES = 8
LIBRARIES = ["skyspot.training.start", "timm", "geopandas", *(f"skyspot.api.{name}" for name in ("demo", "compare"))]


def run(bench: Bench) -> None:
    calls = multiprocessing.get_context("forkserver")
    calls.set_forkserver_preload(LIBRARIES)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        lay_out_inputs(bench, folder)
        skyspot.load(bench.model)  # fills the cache of compiled models
        for command, call in CASES:
            if command.split()[0] not in bench.options.commands:
                continue
            empty(folder / "out")
            figures = usage_figures([measure(SKYSPOT, *command.split(), cwd=folder)])
            empty(folder / "out")
            with ProcessPoolExecutor(1, calls) as process:
                figures |= process.submit(measure_call, call, folder).result()
            bench.results.add("Commands", {"Command": f"`{command}`"}, figures)


def measure_call(call: str, folder: Path) -> dict[str, list[float]]:
    os.chdir(folder)
    start_mb, start, cpu_start = peak_mb(), time.perf_counter(), time.process_time()
    eval(f"skyspot.{call}")
    return {
        "Python call, seconds": [time.perf_counter() - start],
        "Python call, CPU seconds": [time.process_time() - cpu_start],
        "Python call, MB added": [peak_mb() - start_mb],
    }


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MB_PER_RSS_UNIT


def empty(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()


def lay_out_inputs(bench: Bench, folder: Path) -> None:
    links = {"nwpu": bench.data / NWPU, "run": bench.model, "photo.jpg": bench.photo}
    links |= {f"{side}.tif": bench.paved(side).path for side in (3000, 10_000)}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    (folder / "study.toml").write_text('[changes]\nCIoU = { box_loss = "ciou" }\n')

    images, classes = bench.validation.images, bench.validation.classes
    random = np.random.default_rng(0)
    (folder / "few").mkdir()
    with open_writer(folder / "few" / "labels.csv", classes=classes, scored=False) as writer:
        for image in images[:: len(images) // FEW_IMAGES][:FEW_IMAGES]:
            shutil.copy(image.path, folder / "few")
            writer.append(SceneHeader(image.path.name, image.width, image.height), image.objects)
    with open_writer(folder / "guesses.csv", classes=classes) as writer:
        for image in images:
            boxes = image.objects.boxes + random.normal(0, 2, image.objects.boxes.shape)
            guesses = Detections(boxes, random.random(len(boxes)), image.objects.labels)
            writer.append(SceneHeader(image.name, image.width, image.height), guesses)

    header = SceneHeader("scene.tif", 10_000, 10_000, Georeference(UTM, TRANSFORM))
    for count, side_px in ((100, 1000), (200_000, 20)):  # the large boxes also serve as zones
        corners = random.uniform(0, header.width - side_px, (count, 2))
        with open_writer(folder / f"{count}.gpkg", classes=classes) as writer:
            labels = random.integers(len(classes), size=count)
            writer.append(header, Detections(np.hstack([corners, corners + side_px]), random.random(count), labels))
            writer.finish_scene(SceneReport(header))
