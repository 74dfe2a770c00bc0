"""Weights that can train, from the 8-bit export that is all there is of the built-in model.

An export has each BatchNorm folded into its convolution. Any split of that product detects alike, but one that is to
train needs `measure_norms` too.
"""

from pathlib import Path

import onnx
import torch
from onnx.numpy_helper import to_array
from torch import Tensor, nn

from skyspot.inference.onnx_file import read_onnx
from skyspot.nn.fusion import convolutions_before_norms
from skyspot.nn.network import Network
from skyspot.spec.metadata import ModelInfo, damaged_model

SMALLEST_FILTER = 1e-6  # for one that has died


@torch.no_grad()
def recover_tensors(path: Path) -> tuple[dict[str, Tensor], ModelInfo]:
    """As `read_tensors`, for the export of a network whose only weights are convolutions and their BatchNorms."""
    export = read_onnx(path)
    info, folded = export.info, _convolutions(onnx.load_from_string(export.content).graph)
    network = Network(info.architecture, len(info.classes), info.bands)
    norms = {getattr(parent, conv): getattr(parent, norm) for parent, conv, norm in convolutions_before_norms(network)}
    layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)}
    if layers.keys() != folded.keys():
        raise damaged_model(path, "its weights cannot be recovered from it")
    for name, conv in layers.items():
        weight, bias = folded[name]
        if norm := norms.get(conv):
            # Filters of one length, as in a trained network, so that a step moves each by a like share.
            lengths = weight.flatten(1).norm(dim=1).clip(min=SMALLEST_FILTER)
            conv.weight.copy_(weight / lengths[:, None, None, None])
            norm.weight.copy_(lengths * (norm.running_var + norm.eps).sqrt())
            norm.bias.copy_(bias)
            norm.num_batches_tracked.fill_(1)  # which tells it from one that starts afresh
        else:
            conv.load_state_dict({"weight": weight, "bias": bias})
    return network.state_dict(), info


@torch.no_grad()
def measure_norms(network: Network, levels: Tensor) -> None:
    """Give each recovered BatchNorm the statistics of a (B, bands, H, W) batch, and leave its output as it is."""

    def measure(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        assert norm.running_mean is not None and norm.running_var is not None
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(gain * (mean - norm.running_mean))
        norm.weight.copy_(gain * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)

    norms = [layer for layer in network.train().modules() if isinstance(layer, nn.BatchNorm2d)]
    hooks = [norm.eval().register_forward_pre_hook(measure) for norm in norms if norm.num_batches_tracked]
    network(levels)
    for hook in hooks:
        hook.remove()


def _convolutions(graph: onnx.GraphProto) -> dict[str, tuple[Tensor, Tensor]]:
    """Each one's weight and bias, by its layer's name. The bias still bears that name."""
    values = {tensor.name: torch.tensor(to_array(tensor)) for tensor in graph.initializer}
    found = {}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in values:  # symmetric, with a step for each filter
            values[node.output[0]] = values[node.input[0]] * values[node.input[1]].reshape(-1, 1, 1, 1)
        elif node.op_type == "Conv" and len(node.input) == 3 and values.keys() >= set(node.input[1:]):
            _, weight, bias = node.input
            found[bias.removeprefix("network.").removesuffix(".bias")] = values[weight], values[bias]
    return found
