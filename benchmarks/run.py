"""Measure skyspot beside its rivals, on the same data. Keep the machine idle meanwhile.

    python benchmarks/run.py DATA [PART ...] [options]

DATA holds nwpu-vhr10, visdrone2019-det, hit-uav and airbus-aircraft; most parts need only the first.
With no PART, all for a CPU run, in over four hours. Figures gather in the output folder's results.json and results.md.
"""

import argparse
import compileall
import sys
import traceback
from pathlib import Path

from harness.bench import OURS, Bench
from parts import avx2, built_in, commands, gpu_rivals, networks, one_image, scanning, time_to_score, training

import skyspot
from skyspot.spec.architecture import ARCHITECTURES

PARTS = {
    "training": training,
    "time-to-score": time_to_score,
    "scanning": scanning,
    "one-image": one_image,
    "networks": networks,
    "commands": commands,
    "avx2": avx2,
    "built-in": built_in,
    "gpu-rivals": gpu_rivals,
}


def parse_options() -> argparse.Namespace:
    summaries = "\n".join(f"  {name:<14} {part.__doc__.splitlines()[0]}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"parts:\n{summaries}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("parts", nargs="*", default=[name for name in PARTS if name != "gpu-rivals"], metavar="PART")
    add("-o", "--out", type=Path, default=Path("benchmark-results"))
    add("-m", "--model", type=Path, help="a run trained on NWPU; by default the first that `training` made")
    add("--repeats", type=int, default=3, help="runs of each timing")
    add("--no-rivals", action="store_true", help="measure skyspot alone")
    add("--minutes", type=float, default=10, help="of each run in the parts `training` and `gpu-rivals`")
    add("--seeds", type=int, nargs="+", default=[0, 1])
    add("--sets", nargs="+", choices=training.DATA_SETS, default=training.DATA_SETS, help="to train on")
    add("--trainers", nargs="+", choices=training.TRAINERS, default=training.TRAINERS)
    add("--sides", type=int, nargs="+", default=[10_000, 20_000], help="of the paved scenes, in pixels")
    add("--networks", nargs="+", choices=ARCHITECTURES, default=["yolov7", "yolo-dcti"], metavar="NAME")
    add("--commands", nargs="+", choices=commands.NAMES, default=commands.NAMES, help="to time")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {unknown.pop()}; choose from {', '.join(PARTS)}")
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    if options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    if options.no_rivals:
        options.trainers = [OURS]
    return options


def main() -> None:
    bench = Bench(parse_options())
    compileall.compile_dir(Path(skyspot.__file__).parent, quiet=1)  # as pip has done for the rivals
    failed = []
    for name in bench.options.parts:
        print(f"\n{name}")
        try:
            PARTS[name].run(bench)
        except Exception:  # the later parts are still worth having
            traceback.print_exc()
            failed.append(name)
    print(f"\nThe figures are in {bench.out / 'results.md'}.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
