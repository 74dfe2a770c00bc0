"""The `Runtime` that runs an exported model on the CPU, with no need of PyTorch."""

import hashlib
import io
import math
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue

import numpy as np

from skyspot.inference import cache
from skyspot.inference.instruction_set import cap_allows_bfloat16, instruction_cap
from skyspot.inference.onnx_file import OnnxFile, read_onnx
from skyspot.inference.telemetry import no_telemetry
from skyspot.spec.metadata import damaged_model

with no_telemetry():
    import openvino as ov

CORES_PER_STREAM = 4
"""Cores that share a tile. Against a tile each, a scan loses a few percent, but a lone image runs on all of them."""


class OpenVinoRuntime:
    """Runs tiles of any size through one compiled model.

    Args:
        exact: Compute a float model in float32 even where the CPU has the faster bf16.
        cached: Keep the compilation for the next process. Not worth it for a model that is opened once.
        cores: Use at most this many cores. By default, all.
    """

    def __init__(self, path: Path, *, exact: bool = False, cached: bool = True, cores: int | None = None) -> None:
        export = read_onnx(path)
        self.info = export.info
        self._dtype = np.dtype(np.uint8 if self.info.input.dtype == "uint8" else np.float32)

        core = ov.Core()
        _, present = core.get_property("CPU", "RANGE_FOR_STREAMS")
        cores = min(cores or present, present)
        engine_streams = math.ceil(cores / CORES_PER_STREAM)
        self.streams = 2 * engine_streams  # one tile runs while the next is prepared
        # OpenVINO leaves all that follows the last convolutions in float32, so bf16 never rounds a coordinate.
        has_bf16 = core.get_property("CPU", "INFERENCE_PRECISION_HINT") == ov.Type.bf16 and cap_allows_bfloat16()
        use_bf16 = has_bf16 and not exact and self.info.precision == "float32"
        settings = {
            "NUM_STREAMS": str(engine_streams),
            "INFERENCE_NUM_THREADS": str(cores),
            "INFERENCE_PRECISION_HINT": "bf16" if use_bf16 else "f32",
            "ENABLE_CPU_PINNING": "NO",  # reading, and other processes, need the same cores
            "CPU_RUNTIME_CACHE_CAPACITY": "500",  # kernels are made for each tile size; this bounds their memory
        }
        try:
            self._model = (_compile_cached if cached else _compile)(core, export, self._dtype, settings)
        except RuntimeError as error:
            reason = str(error).strip().splitlines()[-1]
            raise damaged_model(path, f"OpenVINO cannot run its graph ({reason})") from error
        self._check_shapes(path)
        self._idle_requests: SimpleQueue[ov.InferRequest] = SimpleQueue()
        # OpenVINO builds its tables of NumPy's types at their first use. Two threads that meet there can deadlock, one
        # holding the table's lock and the other the GIL.
        ov.Tensor(np.zeros(1, self._dtype)).element_type.to_dtype()

    def __call__(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            request = self._idle_requests.get_nowait()
        except Empty:
            request = self._model.create_infer_request()
        request.start_async(levels.astype(self._dtype, casting="safe", copy=False)[None], share_inputs=True)
        request.wait()
        boxes, scores = (tensor.data[0].copy() for tensor in request.output_tensors)
        self._idle_requests.put(request)
        return boxes, scores

    def _check_shapes(self, path: Path) -> None:
        found = [port.partial_shape for port in (*self._model.inputs, *self._model.outputs)]
        info = self.info
        wanted = [[1, -1, -1, info.bands], [1, -1, info.architecture.box_fields], [1, -1, len(info.classes)]]
        if len(found) != len(wanted) or not all(map(ov.PartialShape.compatible, found, map(ov.PartialShape, wanted))):
            raise damaged_model(path, "its graph does not have the bands and classes that its metadata names")


def _compile(core: ov.Core, export: OnnxFile, dtype: np.dtype, settings: dict[str, str]) -> ov.CompiledModel:
    steps = ov.preprocess.PrePostProcessor(core.read_model(export.content))
    steps.input().tensor().set_element_type(ov.Type(dtype))  # 8-bit imagery goes in as it is
    return core.compile_model(steps.build(), "CPU", settings)


def _compile_cached(core: ov.Core, export: OnnxFile, dtype: np.dtype, settings: dict[str, str]) -> ov.CompiledModel:
    # One home folder may serve several kinds of machine.
    machine = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    causes = (export.checksum, dtype.name, settings, ov.get_version(), machine, instruction_cap())
    key = hashlib.sha256(repr(causes).encode()).hexdigest()
    if stored := cache.fetch(key):
        with suppress(RuntimeError):
            return core.import_model(io.BytesIO(stored), "CPU", settings)
    model = _compile(core, export, dtype, settings)
    cache.store(key, model.export_model().getvalue())
    return model
