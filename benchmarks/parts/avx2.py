"""The defaults against float32 on a CPU with neither bf16 nor VNNI, made by capping the instruction set."""

import json
import sys
import tempfile
from pathlib import Path

from harness.bench import NWPU, Bench
from harness.timing import SKYSPOT, measure, usage_figures

import skyspot
from skyspot.spec import run_folder

TABLE = "Capped to AVX2"
CAP = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
STEP_TIMER = Path(__file__).parents[1] / "training_step.py"
STEPS_PER_REPEAT = 4


def run(bench: Bench) -> None:
    scene, floor = bench.paved(bench.options.sides[0]), skyspot.load(bench.model).finder.scoring_floor
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        models = {"default": bench.model, "float32": folder / "float.onnx"}
        skyspot.export(bench.model / run_folder.WEIGHTS, models["float32"])
        for name, model in models.items():  # fills the cache of compiled models
            measure(SKYSPOT, "detect", bench.photo, "-m", model, "-o", folder / f"{name}.csv", env=CAP)
        runs = {name: [] for name in models}
        for _ in range(bench.options.repeats):
            for name, model in models.items():
                runs[name].append(scene.detect(model, "--min-score", floor, env=CAP))
                figures = usage_figures(runs[name]) | {"mAP50": [scene.map50()]}
                bench.results.add(TABLE, {"Job": f"Scan of {scene.side:,} px", "Precision": name}, figures)

    steps = STEPS_PER_REPEAT * bench.options.repeats
    output = measure(sys.executable, STEP_TIMER, bench.data / NWPU, "--steps", steps, env=CAP).output
    for name, seconds in json.loads(output.splitlines()[-1]).items():
        bench.results.add(TABLE, {"Job": "Training step", "Precision": name}, {"Seconds": seconds})
