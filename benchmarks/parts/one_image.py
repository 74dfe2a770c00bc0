"""Detect in one photo, each side as a whole process, from its second run on."""

from functools import partial

from harness.bench import NWPU, PHOTO_PX, Bench
from harness.rivals import YOLO, YOLO26N, YOLO26N_INT8
from harness.timing import SKYSPOT, measure, usage_figures

OURS = "skyspot detect"


def run(bench: Bench) -> None:
    out = bench.inputs / "found.csv"
    sides = {OURS: partial(measure, SKYSPOT, "detect", bench.photo, "-m", bench.model, "-o", out, "--overwrite")}
    if not bench.options.no_rivals:
        bench.rivals.make_yolo26n(bench.as_yolo(NWPU))
        # Like skyspot, it writes boxes and no picture.
        predict = (YOLO, "predict", f"source={bench.photo}", "save=False", "save_txt=True", f"project={out.parent}")
        for name, model in (("yolo predict", YOLO26N), ("yolo predict, OpenVINO 8-bit", YOLO26N_INT8)):
            sides[name] = partial(bench.rivals.run, *predict, "exist_ok=True", f"model={model}")
    _, *rounds = [{name: side() for name, side in sides.items()} for _ in range(1 + bench.options.repeats)]
    runs = {name: [usages[name] for usages in rounds] for name in sides}
    for name in sides:
        bench.results.add(f"One image of {PHOTO_PX:,} px", {"Command": name}, usage_figures(runs[name], runs[OURS]))
