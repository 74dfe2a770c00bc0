"""Necks mix the backbone's maps across strides. Each takes maps by stride and gives one for each output level."""

import torch
from torch import Tensor, nn

from skyspot.nn.blocks import SFC, build_block
from skyspot.nn.elan import SPPCSPC, Down, neck_elan, tiny_elan
from skyspot.nn.layers import Conv, pooling_pyramid, upsample
from skyspot.spec.architecture import Architecture


class Lateral(nn.Module):
    """A 1×1 Conv of one backbone map. Zhao's skip connection adds an SFC of the next finer map."""

    def __init__(self, stride: int, backbone_widths: dict[int, int], outputs: int, architecture: Architecture):
        super().__init__()
        self.stride = stride
        self.conv = Conv(backbone_widths[stride], outputs, 1, architecture.activation)
        self.skip = None
        if architecture.skip_connections and stride // 2 in backbone_widths:
            self.skip = SFC(backbone_widths[stride // 2], outputs, architecture.activation)

    def forward(self, maps: dict[int, Tensor]) -> Tensor:
        x = self.conv(maps[self.stride])
        return x if self.skip is None else x + self.skip(maps[self.stride // 2])


class TopDownNeck(nn.Module):
    """A pooling pyramid on the coarsest map, then at each finer level: block(lateral + upsampled). One width."""

    def __init__(self, backbone_widths: dict[int, int], architecture: Architecture):
        super().__init__()
        *finer, self.coarsest = architecture.strides_px
        width = architecture.neck_width
        self.widths = dict.fromkeys(architecture.strides_px, width)
        self.narrow = Conv(backbone_widths[self.coarsest], width, 1, architecture.activation)
        self.pooled = Conv(4 * width, width, 1, architecture.activation)
        self.laterals = nn.ModuleDict({str(s): Lateral(s, backbone_widths, width, architecture) for s in finer})
        self.merges = nn.ModuleDict({str(s): build_block(architecture.neck_block, width, architecture) for s in finer})

    def forward(self, maps: dict[int, Tensor]) -> dict[int, Tensor]:
        x = self.pooled(pooling_pyramid(self.narrow(maps[self.coarsest])))
        levels = {self.coarsest: x}
        for stride in reversed(list(self.merges)):
            x = levels[int(stride)] = self.merges[stride](self.laterals[stride](maps) + upsample(x))
        return levels


class YoloNeck(nn.Module):
    """YOLOv7's two passes: down from T5 to N3, then back up to N5. The width doubles with the stride."""

    def __init__(self, backbone_widths: dict[int, int], architecture: Architecture):
        super().__init__()
        self.strides = architecture.strides_px
        self.widths = {stride: architecture.neck_width * stride // 8 for stride in self.strides}
        tiny, activation = architecture.neck == "yolov7-tiny", architecture.activation
        elan = tiny_elan if tiny else neck_elan
        self.pyramid = SPPCSPC(backbone_widths[self.strides[-1]], self.widths[self.strides[-1]], activation, tiny)
        self.laterals, self.narrows, self.top_down = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()
        for stride in self.strides[:-1]:
            key, width = str(stride), self.widths[stride]
            self.laterals[key] = Lateral(stride, backbone_widths, width, architecture)
            self.narrows[key] = Conv(2 * width, width, 1, activation)
            self.top_down[key] = elan(2 * width, width, architecture.neck_block, architecture)
        self.downs, self.bottom_up = nn.ModuleDict(), nn.ModuleDict()
        for stride in self.strides[1:]:
            key, width = str(stride), self.widths[stride]
            self.downs[key] = (
                Conv(width // 2, width, 3, activation, stride=2) if tiny else Down(width // 2, width, activation)
            )
            self.bottom_up[key] = elan(2 * width, width, architecture.neck_block, architecture)

    def forward(self, maps: dict[int, Tensor]) -> dict[int, Tensor]:
        x = self.pyramid(maps[self.strides[-1]])
        levels = {self.strides[-1]: x}
        for stride in reversed(self.strides[:-1]):
            key = str(stride)
            x = torch.cat([self.laterals[key](maps), upsample(self.narrows[key](x))], 1)
            x = levels[stride] = self.top_down[key](x)
        for stride in self.strides[1:]:
            key = str(stride)
            x = levels[stride] = self.bottom_up[key](torch.cat([self.downs[key](x), levels[stride]], 1))
        return levels
