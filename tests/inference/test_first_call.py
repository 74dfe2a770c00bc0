"""A process's first tiles run on several threads at once."""

import subprocess
import sys
from pathlib import Path

import pytest

MODEL = Path(__file__).parents[1] / "stored/format-1/model.onnx"
RACE = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy as np
from skyspot.inference.openvino_runtime import OpenVinoRuntime, ov

runtime, together = OpenVinoRuntime(Path(sys.argv[1])), threading.Barrier(4)

def first_call(_):
    together.wait()
    dtype = ov.Type.u8.to_dtype()  # as a call does, but before the threads have drifted apart
    return runtime(np.zeros((64, 64, 3), dtype))

sys.setswitchinterval(1e-6)
print(len(list(ThreadPoolExecutor(4).map(first_call, range(4)))))
"""


@pytest.mark.parametrize("attempt", range(4))
def test_threads_that_make_their_first_calls_together_do_not_deadlock(attempt):
    done = subprocess.run([sys.executable, "-c", RACE, MODEL], capture_output=True, text=True, check=True, timeout=60)
    assert done.stdout.strip() == "4"
