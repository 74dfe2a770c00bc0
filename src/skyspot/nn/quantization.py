"""An export in 8 bits, through NNCF."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import onnx

from skyspot.inference.onnx_file import read_onnx
from skyspot.inference.telemetry import no_telemetry
from skyspot.nn.export import CHANNELS_FIRST, INPUT_NAME, write_onnx
from skyspot.spec.metadata import ModelInfo


def quantize_onnx(float_path: Path, calibration: Sequence[np.ndarray], info: ModelInfo, path: Path) -> None:
    """Write an export with 8-bit weights and activations. Boxes and scores are still decoded in float32.

    Args:
        calibration: Crops like those that the model will see, objects included: (H, W, bands) levels, with H and W
            multiples of 32. They set the range of each layer's values.
    """
    model = onnx.load_from_string(read_onnx(float_path).content)
    for node in model.graph.node:
        while node.input and not node.input[-1]:  # ONNX allows an unused last input to be named ""; NNCF does not
            node.input.pop()
    with no_telemetry(), _silence():
        import nncf

        quantized = nncf.quantize(
            model,
            nncf.Dataset(calibration, lambda levels: {INPUT_NAME: levels[None].astype(np.float32)}),
            subset_size=len(calibration),
            ignored_scope=nncf.IgnoredScope(names=_decoding_nodes(model.graph), validate=False),
            # Without VNNI a CPU adds pairs of 8-bit products in 16 bits, which overflows unless weights keep to 7.
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        )
    _read_size_from_input(quantized.graph)
    write_onnx(quantized, info.model_copy(update={"precision": "int8"}), path)


def _decoding_nodes(graph: onnx.GraphProto) -> list[str]:
    """The names of the nodes that lead to no convolution."""
    feeding: set[str] = set()
    decoding = []
    for node in reversed(graph.node):  # ONNX lists a node after those that feed it
        if node.op_type == "Conv" or feeding.intersection(node.output):
            feeding.update(node.input)
        else:
            decoding.append(node.name)
    return decoding


def _read_size_from_input(graph: onnx.GraphProto) -> None:
    """Decoding asks the transposed image for its size, and OpenVINO would turn every pixel to float just for that."""
    transposed = next(node for node in graph.node if node.op_type == "Transpose").output[0]
    order, shape = "transposed_axes", "input_shape"
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(CHANNELS_FIRST, np.int64), order))
    graph.node.insert(0, onnx.helper.make_node("Shape", [INPUT_NAME], [shape], name=shape))
    for node in graph.node:
        if node.op_type == "Shape" and node.input[0] == transposed:
            node.CopyFrom(onnx.helper.make_node("Gather", [shape, order], node.output, name=node.name))


@contextmanager
def _silence() -> Iterator[None]:
    """NNCF has no switch for its progress bars, and what it imports logs about tools that are not used here."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(level)
