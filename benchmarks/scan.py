"""What seams cost: the time and score of `skyspot detect` on a paved GeoTIFF at several grids, and image by image.

    python benchmarks/scan.py runs/nwpu nwpu-vhr10 --side 10000 20000 [--striped] [--keep DIR] [--no-scores]
    python benchmarks/scan.py --merge 1000000

The second form needs no model: it merges and writes that many generated objects.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from harness.paving import TRANSFORM, UTM, PavedScene

import skyspot
from skyspot.formats.dataset import Dataset
from skyspot.formats.reading import read_dataset
from skyspot.formats.writing import SceneReport, open_writer
from skyspot.geometry import Detections, box_areas, clip_boxes
from skyspot.imagery import Georeference, SceneHeader, tile_grid
from skyspot.inference.datasets import find_in_dataset
from skyspot.inference.seams import Seam, SeamMerger
from skyspot.scoring.scores import score

OTHER_TILES_PX = (1000, 1300)


def measure_scan(model: Path, dataset: Dataset, side: int, folder: Path, options: argparse.Namespace) -> None:
    scene = PavedScene(dataset, side, folder, options.striped)
    placed = scene.placed
    print(f"{scene.path.name}: {len(placed)} images, {len(scene.truth):,} objects")

    def report(name: str, repeats: int, *flags: object) -> None:
        times, cpu_times, peaks, _ = zip(*(scene.detect(model, *flags) for _ in range(repeats)), strict=True)
        seconds = statistics.median(times)
        print(
            f"  {name:<28}{seconds:7.2f} s ({min(times):.2f} to {max(times):.2f}; "
            f"CPU {statistics.median(cpu_times):.2f})"
            f"{side**2 / 1e6 / seconds:7.1f} MP/s{max(peaks):6.0f} MB{len(scene.found()):10,} found"
            f"   mAP50 {scene.map50():.1f}"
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
