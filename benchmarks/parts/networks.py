"""The papers' networks, per tile: skyspot's CPU path against eager float32 PyTorch.

The weights are random. A trained run ships the 8-bit export only if it passes validation, so both exports are timed.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from harness.bench import Bench
from harness.timing import seconds_per_tile

from skyspot.api.models import open_model, read_info
from skyspot.spec.architecture import ARCHITECTURES

TILE_PX, CALIBRATION_PX = 640, 128
TILES = 4


def run(bench: Bench) -> None:
    for name in bench.options.networks:
        seconds = measure_network(bench, name)
        eager_s = median(next(iter(seconds.values())))
        for path, values in seconds.items():
            figures = {"ms": [1000 * value for value in values], "Speed-up": [eager_s / median(values)]}
            bench.results.add(f"Networks, per tile of {TILE_PX} px", {"Network": name, "Path": path}, figures)


def measure_network(bench: Bench, name: str) -> dict[str, list[float]]:
    import torch  # takes seconds, which the other parts need not wait for

    from skyspot.nn.export import export_onnx
    from skyspot.nn.network import Network
    from skyspot.nn.quantization import quantize_onnx

    info = read_info(bench.model).model_copy(update={"architecture": ARCHITECTURES[name], "crop_px": TILE_PX})
    levels = np.random.default_rng(0).integers(0, 256, (TILE_PX, TILE_PX, info.bands), dtype=np.uint8)
    torch.manual_seed(0)
    network = Network(info.architecture, len(info.classes), info.bands).eval()

    eager, batch = network.fused(), torch.from_numpy(levels).permute(2, 0, 1)[None].float().contiguous()
    eager_s = []
    with torch.inference_mode():
        for _ in range(1 + bench.options.repeats):
            start = time.perf_counter()
            eager.decode(eager(batch))
            eager_s.append(time.perf_counter() - start)
    seconds = {"Eager float32 PyTorch, BatchNorm folded": eager_s[1:]}

    with tempfile.TemporaryDirectory() as folder:
        in_float, in_int8 = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        export_onnx(network, info, in_float)
        quantize_onnx(in_float, [levels[:CALIBRATION_PX, :CALIBRATION_PX]], info, in_int8)
        for path, export in (("skyspot, float export", in_float), ("skyspot, 8-bit export", in_int8)):
            seconds[path] = seconds_per_tile(open_model(export, "cpu")[0], levels, TILES, bench.options.repeats)
    return seconds
