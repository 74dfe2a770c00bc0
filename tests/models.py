"""Tiny stored models with seeded random weights, for tests that need a real one."""

import torch

from skyspot.imagery import InputProfile
from skyspot.nn.export import export_onnx
from skyspot.nn.network import Network
from skyspot.nn.weights import save_weights
from skyspot.spec import run_folder
from skyspot.spec.architecture import Architecture
from skyspot.spec.metadata import ModelInfo, ObjectSizes

# Not a timm backbone, since importing timm takes longer than all the rest.
TINY = Architecture(backbone="yolov7-tiny", strides_px=(4, 8), neck_width=16)


def tiny_input(band_names=("red", "green", "blue"), dtype="uint8"):
    low, high = (0.0,) * len(band_names), (255.0,) * len(band_names)
    return InputProfile(band_names, dtype, low, high, scale=1.0, gsd_m=None, gsd_range_m=None)


def tiny_info(**changes):
    fields = {
        "architecture": TINY,
        "classes": ("ship", "plane"),
        "input": tiny_input(),
        "object_sizes_px": ObjectSizes(smallest=8, median=16, p99=32, largest=40),
        "crop_px": 64,
        "min_score": 0.3,
        "nms_iou": 0.5,
    }
    return ModelInfo(**fields | changes)


def tiny_network(info):
    """Untrained, but with BatchNorm's statistics measured, so that its outputs depend on its input."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = Network(info.architecture, len(info.classes), info.bands)
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        network.train()(255 * torch.rand(2, info.bands, 96, 96))
    return network.eval()


def tiny_run(folder, exported=True, **changes):
    """A run folder with weights and, unless it is to look interrupted, a float export. `changes` go to `ModelInfo`."""
    info = tiny_info(**changes)
    network = tiny_network(info)
    save_weights(network, info, folder / run_folder.WEIGHTS)
    if exported:
        export_onnx(network, info, folder / run_folder.EXPORT)
    return folder
