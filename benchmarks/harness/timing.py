"""How long things take: whole processes, and networks on their own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from skyspot.inference.runtime import Runtime

SKYSPOT = Path(sys.executable).with_name("skyspot")
MB_PER_RSS_UNIT = 1e-6 if sys.platform == "darwin" else 1024e-6

# A child inherits its parent's peak memory, so a small process starts the one that is measured.
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss]))
sys.exit(status)
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str


def measure(*command: object, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> Usage:
    """Run a command to its end. `env` is added to this process's environment."""
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *words],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr[-3000:]}")
    seconds, cpu_seconds, peak = json.loads(done.stdout)
    return Usage(seconds, cpu_seconds, peak * MB_PER_RSS_UNIT, done.stderr)


def usage_figures(runs: Sequence[Usage], ours: Sequence[Usage] = ()) -> dict[str, list[float]]:
    """Columns for a table. Given skyspot's runs of the same job, also how many times as long these took."""
    figures = {
        "Seconds": [run.seconds for run in runs],
        "CPU seconds": [run.cpu_seconds for run in runs],
        "Peak MB": [run.peak_mb for run in runs],
    }
    if ours:
        figures["Times skyspot's"] = [median(figures["Seconds"]) / median(run.seconds for run in ours)]
    return figures


def seconds_per_tile(runtime: Runtime, levels: np.ndarray, tiles: int, repeats: int) -> list[float]:
    """The pace of a network over that many tiles, on as many threads as a scan gives it."""
    seconds = []
    with ThreadPoolExecutor(runtime.streams) as pool:
        list(pool.map(runtime, [levels] * runtime.streams))  # kernels are made on first use
        for _ in range(repeats):
            start = time.perf_counter()
            list(pool.map(runtime, [levels] * tiles))
            seconds.append((time.perf_counter() - start) / tiles)
    return seconds
