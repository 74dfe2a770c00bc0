"""Scan paved GeoTIFFs, each side as a whole process.

The rivals' weights are untrained, so they find and merge nothing, which is their best case. Each of their settings runs
once on the first scene. After that the fastest goes on, and each library's best has one run on every other scene.

skyspot's default threshold cuts the curve that mAP50 measures. So the ratios are against its scan down to the merging
floor, which takes longer and gives a time and a score from the same run.
"""

import time
from collections import defaultdict

import numpy as np
import rasterio
from harness.bench import NWPU, OURS, Bench
from harness.paving import BLOCK_PX, PavedScene
from harness.rivals import YOLO26N, YOLO26N_INT8, YOLO26N_INT8_BATCHED
from harness.timing import Usage, seconds_per_tile, usage_figures

import skyspot
from skyspot.imagery import View, open_scene
from skyspot.inference.finder import MERGING_FLOOR
from skyspot.inference.plan import SIDE_STEP_PX, plan_windows

TABLE = "Scanning"
SLICES = ("--slice", 1024, "--overlap", 0.2)  # shrunk to 640 px, the scale at which the rivals would train on NWPU
SAHI, SUPERVISION = "scan_with_sahi.py", "scan_with_supervision.py"
AS_INSTALLED = "SAHI as installed"
RACED = f"{OURS}, --min-score {MERGING_FLOOR}"
SETTINGS = {
    AS_INSTALLED: (SAHI, YOLO26N),
    "SAHI, 8-bit": (SAHI, YOLO26N_INT8, "--slices-only"),
    "SAHI, 8-bit, batches of 4": (SAHI, YOLO26N_INT8_BATCHED, "--slices-only", "--batch", 4),
    "supervision, 8-bit": (SUPERVISION, YOLO26N_INT8),
    "supervision, 8-bit, 2 threads": (SUPERVISION, YOLO26N_INT8, "--threads", 2),
    "supervision, 8-bit, batches of 4": (SUPERVISION, YOLO26N_INT8_BATCHED, "--batch", 4),
}
BARE_TILES = 8


def run(bench: Bench) -> None:
    detector = skyspot.load(bench.model)  # which also fills the cache of compiled models
    floor = detector.finder.scoring_floor
    ours = {
        OURS: (),
        RACED: ("--min-score", MERGING_FLOOR),
        f"{OURS}, --min-score {floor}": ("--min-score", floor),
    }
    ranked: list[str] = []
    if not bench.options.no_rivals:
        bench.rivals.make_yolo26n(bench.as_yolo(NWPU))
        ranked = list(SETTINGS)
    for index, side in enumerate(bench.options.sides):
        scene = bench.paved(side)
        measure_floors(bench, scene, detector)
        ranked = race(bench, scene, ours, ranked, with_installed=index == 0)


def race(bench: Bench, scene: PavedScene, ours: dict[str, tuple], rivals: list[str], with_installed: bool) -> list[str]:
    """Run the sides in turn. Returns each library's fastest setting."""
    runs: dict[str, list[Usage]] = defaultdict(list)
    going_on = rivals
    for _ in range(bench.options.repeats):
        for name, options in ours.items():
            runs[name].append(scene.detect(bench.model, *options))
            report(bench, scene, name, usage_figures(runs[name]) | {"mAP50": [scene.map50()]})
        for name in going_on:
            script, *arguments = SETTINGS[name]
            runs[name].append(bench.rivals.script(script, scene.path, *arguments, *SLICES, tuned=name != AS_INSTALLED))
        for name in rivals:
            report(bench, scene, name, usage_figures(runs[name], runs[RACED]))
        rivals = sorted(rivals, key=lambda name: runs[name][0].seconds)
        going_on = [name for name in rivals if name == rivals[0] or (with_installed and name == AS_INSTALLED)]
    return list({SETTINGS[name][0]: name for name in reversed(rivals)}.values())


def measure_floors(bench: Bench, scene: PavedScene, detector: skyspot.Detector) -> None:
    """The work that no scan can avoid, inside a running process."""
    start = time.perf_counter()
    with rasterio.open(scene.path, num_threads="all_cpus") as raster:
        for top in range(0, scene.side, BLOCK_PX):
            raster.read(window=((top, min(top + BLOCK_PX, scene.side)), (0, scene.side)))
    report(bench, scene, "Reading alone: GDAL at full size, on all cores", {"Seconds": [time.perf_counter() - start]})

    start = time.perf_counter()
    with open_scene(scene.path) as opened:
        view = View(opened, detector.info.input)
        rows = plan_windows(view.width, view.height, *detector.finder.tiling(None, None), SIDE_STEP_PX)
        tiles = sum(1 for row in rows for _ in view.read_row(row))
        seconds = time.perf_counter() - start
        levels = np.ascontiguousarray(view.read(rows[0][0]).pixels)
    report(bench, scene, "Reading alone: skyspot's tiles at the working scale", {"Seconds": [seconds]})

    levels = np.pad(levels, [(0, -length % SIDE_STEP_PX) for length in levels.shape[:2]] + [(0, 0)])
    pace = seconds_per_tile(detector.finder.runtime, levels, min(tiles, BARE_TILES), bench.options.repeats)
    report(bench, scene, "skyspot's network alone, on those tiles", {"Seconds": [tiles * each for each in pace]})


def report(bench: Bench, scene: PavedScene, name: str, figures: dict[str, list[float]]) -> None:
    rates = [scene.side**2 / 1e6 / seconds for seconds in figures["Seconds"]]
    bench.results.add(TABLE, {"Side, px": f"{scene.side:,}", "Scanner": name}, figures | {"Megapixels a second": rates})
