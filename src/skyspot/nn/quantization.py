"""An export in 8 bits, through NNCF."""

import io
import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

from skyspot.inference.onnx_file import read_onnx
from skyspot.inference.telemetry import no_telemetry
from skyspot.nn.export import CHANNELS_FIRST, INPUT_NAME, write_onnx
from skyspot.spec.metadata import ModelInfo

LARGEST_WEIGHT = 64
"""Without VNNI a CPU adds pairs of 8-bit products in 16 bits, which larger weights would overflow."""
SMALLEST_RANGE = 1e-8  # for a filter that has died

_WORK_IN_8_BITS = {"QuantizeLinear", "DequantizeLinear", "MaxPool", "Concat", "Resize", "Add", "Relu"}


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
    float_weights = _convolution_weights(model.graph)
    with no_telemetry(), _silence():
        import nncf
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet

        quantized = nncf.quantize(
            model,
            nncf.Dataset(calibration, lambda levels: {INPUT_NAME: levels[None].astype(np.float32)}),
            subset_size=len(calibration),
            ignored_scope=nncf.IgnoredScope(names=_decoding_nodes(model.graph), validate=False),
            preset=nncf.QuantizationPreset.MIXED,  # a leaky ReLU's values lie nearly all on one side of zero
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=nncf.OverflowFix.ENABLE,  # as `LARGEST_WEIGHT`, for weights outside convolutions
                # The default, a mean over the crops, clips the strongest responses, which are those to objects.
                activations_range_estimator_params=RangeEstimatorParametersSet.MINMAX,
                disable_bias_correction=True,  # `_round_weights` leaves little bias, and would void the correction
            ),
        )
    _round_weights(quantized.graph, float_weights)
    _drop_idle_quantizers(quantized.graph)
    _make_activations_unsigned(quantized.graph)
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


def _convolution_weights(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    """By the name of the node."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    convolutions = [node for node in graph.node if node.op_type == "Conv" and node.input[1] in stored]
    return {node.name: to_array(stored[node.input[1]]) for node in convolutions}


def _round_weights(graph: onnx.GraphProto, float_weights: dict[str, np.ndarray]) -> None:
    """Round the weights anew, so that the errors within each kernel add up to nearly nothing.

    A kernel's taps see neighbouring pixels, whose values are alike, so errors that cancel in its sum mostly cancel in
    its output too. The idea is that of SQuant (Guo et al., 2022).
    """
    stored = {tensor.name: tensor for tensor in graph.initializer}
    dequantized = {node.output[0]: node.input for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        if node.name in float_weights and node.input[1] in dequantized:
            integers, scales, *_ = (stored[name] for name in dequantized[node.input[1]])
            weights = float_weights[node.name]
            outputs, inputs, *kernel = weights.shape
            taps = math.prod(kernel)
            # A 1×1 kernel has a single tap, so there the errors cancel over the input channels.
            kernels = weights.reshape(outputs, -1, taps if taps > 1 else inputs)
            steps = np.abs(kernels).max(axis=(1, 2)).clip(min=SMALLEST_RANGE) / LARGEST_WEIGHT
            rounded = round_keeping_sums(kernels / steps[:, None, None]).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
            integers.CopyFrom(from_array(rounded.astype(np.int8).reshape(weights.shape), integers.name))
            scales.CopyFrom(from_array(steps.reshape(scales.dims), scales.name))


def round_keeping_sums(values: np.ndarray) -> np.ndarray:
    """The nearest whole numbers whose sum along the last axis is that of `values`, to within a half."""
    floors = np.floor(values)
    fractions = values - floors
    ranks = (-fractions).argsort().argsort()
    return floors + (ranks < np.rint(fractions.sum(-1, keepdims=True)))


def _drop_idle_quantizers(graph: onnx.GraphProto) -> None:
    """Keep those on the way to a convolution. Others, as inside Mish, split what OpenVINO would run as one step."""
    useful: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in ("Conv", "Gemm", "MatMul") or (node.op_type in _WORK_IN_8_BITS and node.output[0] in useful):
            useful.update(node.input)
    sources: dict[str, str] = {}  # what stands in for the output of each dropped node
    idle = []
    for index, node in enumerate(graph.node):
        # The image's own quantizer stays, so that it is transposed as bytes.
        quantizes = node.op_type == "QuantizeLinear" and node.output[0] not in useful and node.input[0] != INPUT_NAME
        if quantizes or (node.op_type == "DequantizeLinear" and node.input[0] in sources):
            sources[node.output[0]] = sources.get(node.input[0], node.input[0])
            idle.append(index)
        else:
            node.input[:] = [sources.get(name, name) for name in node.input]
    for index in reversed(idle):
        del graph.node[index]
    read = {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in read:
            del graph.initializer[index]


def _make_activations_unsigned(graph: onnx.GraphProto) -> None:
    """The same values, counted from 0. OpenVINO 2026.5 gets a convolution of concatenated signed maps wrong."""
    zero_points = {node.input[2] for node in graph.node if node.op_type == "QuantizeLinear"}
    for tensor in graph.initializer:
        if tensor.name in zero_points and tensor.data_type == onnx.TensorProto.INT8:
            tensor.CopyFrom(from_array(np.asarray(to_array(tensor).astype(int) + 128, np.uint8), tensor.name))
    del graph.value_info[:]  # optional, and names the former types


def _read_size_from_input(graph: onnx.GraphProto) -> None:
    """Decoding asks the transposed image for its size, and OpenVINO would turn every pixel to float just for that."""
    transposed = next(node for node in graph.node if node.op_type == "Transpose").output[0]
    order, shape = "transposed_axes", "input_shape"
    graph.initializer.append(from_array(np.array(CHANNELS_FIRST, np.int64), order))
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
