"""Time the full-size steps of a training run on the CPU, as it comes and held to float32. Prints seconds, as JSON.

python benchmarks/training_step.py nwpu-vhr10 [--steps N]
"""

import argparse
import json
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import skyspot

WARM_UP_STEPS = 2


class Enough(Exception):
    pass


def time_steps(data: Path, steps: int) -> list[float]:
    ends = []

    def note(stage: str, _: float) -> None:
        if stage == "Training":
            ends.append(time.perf_counter())
        if len(ends) == WARM_UP_STEPS + steps:
            raise Enough

    with tempfile.TemporaryDirectory() as folder, suppress(Enough):
        skyspot.train(data, Path(folder, "run"), device="cpu", settings={"first_size": 1}, progress=note)
    return [end - start for start, end in pairwise(ends)][-steps:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()
    seconds = {"default": time_steps(options.data, options.steps)}
    with patch("skyspot.nn.devices.has_bfloat16", return_value=False):
        seconds["float32"] = time_steps(options.data, options.steps)
    print(json.dumps(seconds))
