"""The backbones of YOLOv7 and YOLOv7-tiny, with Zhao's changes as switches."""

from torch import Tensor, nn

from skyspot.nn.blocks import SFC
from skyspot.nn.elan import Down, backbone_elan, tiny_elan
from skyspot.nn.layers import Conv
from skyspot.spec.architecture import Architecture

# Each stage's width, by stride: the stem, then C2 to C5.
WIDTHS = {
    "yolov7": {2: 64, 4: 256, 8: 512, 16: 1024, 32: 1024},
    "yolov7-tiny": {2: 32, 4: 64, 8: 128, 16: 256, 32: 512},
}


class YoloBackbone(nn.Module):
    """Levels of 0..255 in, a map for each stride out. `widths` gives those maps' channels."""

    def __init__(self, architecture: Architecture, bands: int):
        super().__init__()
        widths = WIDTHS[architecture.backbone]
        self.widths = {stride: width for stride, width in widths.items() if stride <= architecture.strides_px[-1]}
        build_stage = _tiny_stage if architecture.backbone == "yolov7-tiny" else _stage
        self.stages = nn.ModuleList(
            build_stage(stride, widths.get(stride // 2, bands), width, architecture)
            for stride, width in self.widths.items()
        )

    def forward(self, levels: Tensor) -> dict[int, Tensor]:
        x, maps = levels * (1 / 255), {}
        for stride, stage in zip(self.widths, self.stages, strict=True):
            x = maps[stride] = stage(x)
        return maps


def _stage(stride: int, inputs: int, outputs: int, architecture: Architecture) -> nn.Module:
    activation, block = architecture.activation, _last_block(stride, architecture)
    if stride == 2:
        return nn.Sequential(
            Conv(inputs, 32, 3, activation), _halve(32, outputs, architecture), Conv(outputs, outputs, 3, activation)
        )
    if stride == 4:
        return nn.Sequential(_halve(inputs, 128, architecture), backbone_elan(128, 64, outputs, block, architecture))
    down = SFC if architecture.sfc and stride == 8 else Down
    return nn.Sequential(
        down(inputs, inputs, activation), backbone_elan(inputs, outputs // 4, outputs, block, architecture)
    )


def _tiny_stage(stride: int, inputs: int, outputs: int, architecture: Architecture) -> nn.Module:
    block = _last_block(stride, architecture)
    if stride == 2:
        return _halve(inputs, outputs, architecture)
    if stride == 4:
        return nn.Sequential(_halve(inputs, outputs, architecture), tiny_elan(outputs, outputs, block, architecture))
    down = SFC(inputs, inputs, architecture.activation) if architecture.sfc and stride == 8 else nn.MaxPool2d(2)
    return nn.Sequential(down, tiny_elan(inputs, outputs, block, architecture))


def _halve(inputs: int, outputs: int, architecture: Architecture) -> nn.Module:
    if architecture.sfc:
        return SFC(inputs, outputs, architecture.activation)
    return Conv(inputs, outputs, 3, architecture.activation, stride=2)


def _last_block(stride: int, architecture: Architecture) -> str:
    return architecture.shallow_block if stride <= 8 else architecture.deep_block
