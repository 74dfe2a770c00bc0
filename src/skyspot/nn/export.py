"""A network as one ONNX file, for any tile size, with its metadata inside."""

import hashlib
import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from skyspot.errors import SkyspotError
from skyspot.files import replacing
from skyspot.geometry.polygons import rectangle_corners
from skyspot.inference.onnx_file import CHECKSUM_KEY, read_onnx
from skyspot.inference.openvino_runtime import OpenVinoRuntime
from skyspot.nn.network import Network
from skyspot.spec.metadata import METADATA_KEY, ModelInfo

INPUT_NAME = "levels"
CHANNELS_FIRST = (0, 3, 1, 2)  # the order in which the network takes the input's axes
BOX_TOLERANCE_PX = 0.5
SCORE_TOLERANCE = 0.001

# Height and width. Both differ, so that a size which tracing froze into the graph fails the check.
_TRACED_PX = (64, 96)
_CHECKED_PX = (160, 128)
_ROUNDING_MARGIN = 4

log = logging.getLogger(__name__)


class _Graph(nn.Module):
    """What is exported: (1, H, W, bands) levels in, as imagery lies in memory, and decoded boxes and scores out."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network.fused().cpu()

    def forward(self, levels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.network.decode(self.network(levels.permute(CHANNELS_FIRST)))

    def run(self, levels: np.ndarray) -> list[np.ndarray]:
        """As a `Runtime` does, but always in float32."""
        return [output[0].numpy() for output in self(torch.from_numpy(levels)[None].float())]


def export_onnx(network: Network, info: ModelInfo, path: Path, *, checked: bool = True) -> None:
    """Write a float32 export. If `checked`, it reaches `path` only once it has agreed with PyTorch."""
    graph = _Graph(network).eval()
    with replacing(path) as draft:
        write_onnx(_trace(graph, info.bands), info.model_copy(update={"precision": "float32"}), draft)
        if checked:
            _check(graph, OpenVinoRuntime(draft, exact=True, cached=False), path)


def restamp(path: Path, info: ModelInfo) -> None:
    """Replace an export's metadata, such as the threshold that validating it gave. It keeps its own `precision`."""
    export = read_onnx(path)
    write_onnx(
        onnx.load_from_string(export.content), info.model_copy(update={"precision": export.info.precision}), path
    )


def write_onnx(model: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    """Store a graph with what `read_onnx` looks for."""
    checksum = hashlib.sha256(model.graph.SerializeToString()).hexdigest()
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json(), CHECKSUM_KEY: checksum})
    with replacing(path) as draft:
        draft.write_bytes(model.SerializeToString())


def _trace(graph: _Graph, bands: int) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the check at another size tests what the tracer can only suspect
        torch.onnx.export(
            graph,
            (torch.zeros(1, *_TRACED_PX, bands),),
            buffer,  # type: ignore[arg-type]
            dynamo=False,  # the newer exporter takes several times as long, out of the user's training time
            opset_version=18,
            input_names=[INPUT_NAME],
            output_names=["boxes", "scores"],
            dynamic_axes={INPUT_NAME: {1: "height", 2: "width"}, "boxes": {1: "slots"}, "scores": {1: "slots"}},
        )
    return onnx.load_from_string(buffer.getvalue())


def _check(graph: _Graph, runtime: OpenVinoRuntime, path: Path) -> None:
    levels = np.random.default_rng(0).integers(0, 256, (*_CHECKED_PX, runtime.info.bands), dtype=np.uint8)
    expected = graph.run(levels)
    errors = _differences(runtime(levels), expected)
    allowed = np.array([BOX_TOLERANCE_PX, SCORE_TOLERANCE])
    if (errors <= allowed).all():
        return
    verdict = (
        f"the export differs from PyTorch by {errors[0]:.3g} px in boxes and {errors[1]:.3g} in scores, "
        f"where {BOX_TOLERANCE_PX} and {SCORE_TOLERANCE} are the limits"
    )
    # A deep network that has hardly trained magnifies rounding so much that PyTorch does not agree with itself.
    rounding = _differences(graph.run(levels * (1 + np.finfo(np.float32).eps)), expected)
    if not (errors <= allowed + _ROUNDING_MARGIN * rounding).all():  # NaN fails too
        raise SkyspotError(
            f"{path} was not written: {verdict}.\n"
            "The weights still detect through PyTorch: give their .safetensors file as the model."
        )
    log.warning("%s: %s. Rounding alone moves this network as much; it may need longer training.", path, verdict)


def _differences(got: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> np.ndarray:
    """The largest difference in boxes, and in scores."""
    pairs = zip(got, expected, strict=True)
    if any(one.shape != other.shape for one, other in pairs):
        return np.full(2, np.inf)
    (boxes, scores), (expected_boxes, expected_scores) = got, expected
    return np.array([_box_gaps(boxes, expected_boxes).max(), np.abs(scores - expected_scores).max()])


def _box_gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In pixels. Rectangles are compared by their corners, since rounding can tip an angle from 0 to π."""
    if a.shape[1] == 4:
        return np.abs(a - b)
    return np.abs(rectangle_corners(a)[:, :, None] - rectangle_corners(b)[:, None]).max(axis=3).min(axis=2)
