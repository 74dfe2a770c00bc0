"""Time `skyspot detect`, as a whole process, on GeoTIFFs paved with validation images, and score what it writes.

    python benchmarks/scan.py runs/nwpu nwpu-vhr10 --side 10000 20000 [--striped] [--keep DIR] [--no-scores]
    python benchmarks/scan.py --merge 1000000

The second form needs no model: it merges and writes that many generated objects.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import rasterio
from affine import Affine
from rasterio.crs import CRS

import skyspot
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.reading import read_dataset
from skyspot.formats.writing import SceneReport, open_writer
from skyspot.geometry import Detections, box_areas, clip_boxes
from skyspot.imagery import Georeference, SceneHeader, open_scene, tile_grid
from skyspot.inference.datasets import find_in_dataset
from skyspot.inference.seams import Seam, SeamMerger
from skyspot.scoring.scores import score

UTM = CRS.from_epsg(32633)
TRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)
BLOCK_PX = 512
OTHER_TILES_PX = (1000, 1300)

# A child inherits its parent's peak memory, so a small process starts the one that is measured.
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, megabytes]))
"""


class Placed(NamedTuple):
    image: LabelledImage
    x: int
    y: int


def lay_out(images: Sequence[LabelledImage], side: int) -> list[Placed]:
    """Whole images in rows, repeated as often as needed. Those of like height share a row, so that gaps are small."""
    shuffled = itertools.cycle(np.random.default_rng(0).permutation(len(images)))
    chosen, pixels = [], 0
    while pixels < side**2:
        chosen.append(images[next(shuffled)])
        pixels += chosen[-1].width * chosen[-1].height
    placed, x, y, bottom = [], 0, 0, 0
    for image in sorted(chosen, key=lambda image: -image.height):
        if x + image.width > side:
            x, y = 0, bottom
        if image.width <= side and y + image.height <= side:
            placed.append(Placed(image, x, y))
            x, bottom = x + image.width, max(bottom, y + image.height)
    return placed


def pave(path: Path, placed: Sequence[Placed], side: int, striped: bool) -> None:
    @lru_cache(maxsize=64)
    def pixels_of(image: LabelledImage) -> np.ndarray:
        with open_scene(image.path) as scene:
            return scene.read().pixels.transpose(2, 0, 1)

    layout = {} if striped else {"tiled": True, "blockxsize": BLOCK_PX, "blockysize": BLOCK_PX}
    coding = {"count": 3, "dtype": "uint8", "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90}
    with rasterio.open(path, "w", width=side, height=side, crs=UTM, transform=TRANSFORM, **coding, **layout) as file:
        for top in range(0, side, BLOCK_PX):
            bottom = min(top + BLOCK_PX, side)
            band = np.full((3, bottom - top, side), 128, np.uint8)
            for image, x, y in placed:
                first, last = max(y, top), min(y + image.height, bottom)
                if first < last:
                    band[:, first - top : last - top, x : x + image.width] = pixels_of(image)[:, first - y : last - y]
            file.write(band, window=((top, bottom), (0, side)))


def detect(scene: Path, model: Path, out: Path, *options: object) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    command = [Path(sys.executable).with_name("skyspot"), "detect", scene, "-m", model, "-o", out, "--overwrite"]
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *command, *map(str, options)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return tuple(json.loads(done.stdout))


def read_back(layer: Path, classes: Sequence[str]) -> Detections:
    """The layer as GDAL reads it, from its map coordinates to scene pixels."""
    frame = pyogrio.read_dataframe(layer, layer=0).to_crs(UTM)
    west, south, east, north = frame.bounds.to_numpy().T
    boxes = np.column_stack([*(~TRANSFORM @ (west, north)), *(~TRANSFORM @ (east, south))])
    return Detections(boxes, frame["score"], [classes.index(name) for name in frame["class"]])


def measure_scan(model: Path, dataset: Dataset, side: int, folder: Path, options: argparse.Namespace) -> None:
    placed = lay_out(dataset.images, side)
    scene = folder / f"paved-{side}-{'striped' if options.striped else 'tiled'}.tif"
    if not scene.exists():
        pave(scene, placed, side, options.striped)
    truth = Detections.concatenate([image.objects.moved(offset=(x, y)) for image, x, y in placed])
    out = folder / "found.gpkg"
    print(f"{scene.name}: {len(placed)} images, {len(truth):,} objects")

    def report(name: str, repeats: int, *flags: object) -> None:
        times, cpu_times, peaks = zip(*(detect(scene, model, out, *flags) for _ in range(repeats)), strict=True)
        seconds, found = statistics.median(times), read_back(out, dataset.classes)
        print(
            f"  {name:<28}{seconds:7.2f} s ({min(times):.2f} to {max(times):.2f}; "
            f"CPU {statistics.median(cpu_times):.2f})"
            f"{side**2 / 1e6 / seconds:7.1f} MP/s{max(peaks):6.0f} MB{len(found):10,} found"
            f"   mAP50 {100 * score([truth], [found], dataset.classes).map50:.1f}"
        )

    report("as it comes", options.repeats)
    if options.no_scores:
        return
    finder = skyspot.load(model).finder
    report("down to the floor", 1, "--min-score", finder.scoring_floor)
    for tile_px in OTHER_TILES_PX:
        report(f"the same, grid of {tile_px} px", 1, "--min-score", finder.scoring_floor, "--tile", tile_px)
    used = dataset.with_images(dict.fromkeys(image for image, _, _ in placed))
    alone = dict(zip(used.images, find_in_dataset(finder, used), strict=True))
    scores = score([place.image.objects for place in placed], [alone[place.image] for place in placed], dataset.classes)
    print(f"  the same images, one by one: mAP50 {100 * scores.map50:.1f}")


def measure_merge(count: int, folder: Path) -> None:
    """Objects of 12 to 24 px on a lattice of 25 px, each seen a little differently by every tile that it touches."""
    pitch, rng = 25, np.random.default_rng(0)
    cells = round(count**0.5)
    side = cells * pitch
    low = np.moveaxis(np.mgrid[:cells, :cells][::-1], 0, 2) * pitch
    lattice = np.concatenate([low, low + rng.uniform(12, 24, low.shape)], axis=2)
    windows = np.array([[window.bounds for window in row] for row in tile_grid(side, side, 640, 128).rows()])

    def look(window: np.ndarray) -> Detections:
        x1, y1, x2, y2 = window // pitch
        boxes = lattice[y1 : y2 + 1, x1 : x2 + 1].reshape(-1, 4)
        boxes = clip_boxes(boxes + rng.normal(0, 0.3, boxes.shape), window)
        return Detections(boxes, rng.uniform(0.5, 1, len(boxes)))[box_areas(boxes) > 0]

    rows = [[look(window) for window in row] for row in windows]
    header = SceneHeader("scene.tif", side, side, Georeference(UTM, TRANSFORM))
    start = time.process_time()
    merger = SeamMerger(windows, Seam())
    merged = [merger.add_row(row) for row in rows]
    middle = time.process_time()
    with open_writer(folder / "merged.gpkg", classes=["car"]) as writer:
        for objects in merged:
            writer.append(header, objects)
        writer.finish_scene(SceneReport(header))
    print(
        f"{sum(len(part) for row in rows for part in row):,} views of {cells**2:,} objects became "
        f"{sum(map(len, merged)):,}. CPU: merging {middle - start:.1f} s, writing {time.process_time() - middle:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("data", type=Path, nargs="?", help="the data set that the model trained on")
    parser.add_argument("--side", type=int, nargs="+", default=[10_000], help="in pixels")
    parser.add_argument("--striped", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-scores", action="store_true", help="only time the command as it comes")
    parser.add_argument("--keep", type=Path, help="keep the scenes in this folder, and use those that are there")
    parser.add_argument("--merge", type=int, metavar="OBJECTS")
    options = parser.parse_args()
    if not options.data and not options.merge:
        parser.error("give a model and its data set, or --merge")
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        if options.merge:
            measure_merge(options.merge, folder)
        if options.data:
            validation = read_dataset(options.data).declared("val")
            for side in options.side:
                measure_scan(options.model, validation, side, folder, options)


if __name__ == "__main__":
    main()
