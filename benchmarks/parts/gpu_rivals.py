"""On a GPU, only when named: NWPU against twice the minutes of Ultralytics, and a scan against SAHI's."""

import sys

from harness.bench import NWPU, OURS, Bench
from harness.rivals import YOLO26N
from harness.timing import Usage, measure, usage_figures
from parts.scanning import SAHI, SLICES
from parts.training import GPU_RIVAL, train

from skyspot.inference.finder import MERGING_FLOOR
from skyspot.nn.devices import pick_device

SAHI_SETTINGS = {"SAHI as installed": (), "SAHI, batches of 32": ("--slices-only", "--batch", 32)}
OUR_SCAN = f"""
import sys, time, skyspot
detector = skyspot.load(sys.argv[2])
start = time.perf_counter()
found = detector.detect(sys.argv[1], min_score={MERGING_FLOOR})
print(len(found), "found in seconds:", time.perf_counter() - start)
"""


def run(bench: Bench) -> None:
    options = bench.options
    if not options.model:
        train(bench, NWPU, OURS, options.minutes)
    if not options.no_rivals:
        train(bench, NWPU, GPU_RIVAL, 2 * options.minutes)
        bench.rivals.make_yolo26n(bench.as_yolo(NWPU), exports=False)
    model, device = bench.model, str(pick_device())
    for side in options.sides:
        scene = bench.paved(side).path
        ours = [measure(sys.executable, "-c", OUR_SCAN, scene, model) for _ in range(options.repeats)]
        report(bench, side, OURS, ours, ours)
        for name, settings in ({} if options.no_rivals else SAHI_SETTINGS).items():
            arguments = (scene, YOLO26N, *SLICES, *settings, "--device", device)
            runs = [bench.rivals.script(SAHI, *arguments, tuned=bool(settings)) for _ in range(options.repeats)]
            report(bench, side, name, runs, ours)


def report(bench: Bench, side: int, name: str, runs: list[Usage], ours: list[Usage]) -> None:
    """Starting Python, PyTorch and CUDA takes longer than many a scan, so each side also times its one call."""
    calls = [float(run.output.rpartition("found in seconds:")[2].split()[0]) for run in runs]
    labels = {"Side, px": f"{side:,}", "Scanner": name}
    bench.results.add("Scanning on a GPU", labels, usage_figures(runs, ours) | {"Seconds in the call": calls})
