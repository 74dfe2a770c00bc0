"""Heads turn one level's map into `(geometry, class logits)`, each (B, slots, fields) as `skyspot.nn.slots` reads."""

import math

from torch import Tensor, nn

from skyspot.nn.blocks import build_block
from skyspot.nn.layers import Conv, ImplicitConv, RepConv
from skyspot.nn.turning import TURN_FIELDS
from skyspot.spec.architecture import ANCHORS_PER_LEVEL, Architecture

ANCHOR_FREE_PRIOR = 0.01  # the score that every class starts at


def geometry_fields(architecture: Architecture) -> int:
    """Four box codes, and then objectness or the turn codes."""
    return 4 + architecture.anchored + TURN_FIELDS * architecture.oriented


class Predictor(nn.Module):
    """The last 1×1 convolution. For each anchor it gives the box, objectness and classes, or only some of them."""

    def __init__(
        self, inputs: int, stride: int, architecture: Architecture, *, boxes: bool, classes: int, implicit: bool = False
    ):
        super().__init__()
        self.anchors = ANCHORS_PER_LEVEL if architecture.anchored else 1
        self.geometry_fields = geometry_fields(architecture) if boxes else 0
        self.classes = classes
        outputs = self.anchors * (self.geometry_fields + classes)
        self.conv = ImplicitConv(inputs, outputs) if implicit else nn.Conv2d(inputs, outputs, 1)

        assert self.conv.bias is not None
        bias = self.conv.bias.detach().view(self.anchors, -1)
        if architecture.oriented:  # it starts as an upright network
            bias[:, 4 : self.geometry_fields] = self.conv.weight.detach()[4 : self.geometry_fields] = 0
        else:
            bias[:, 4 : self.geometry_fields] += math.log(8 / (640 / stride) ** 2)  # 8 objects in 640 × 640 pixels
        if classes:
            odds = 0.6 / (classes - 0.99) if architecture.anchored else ANCHOR_FREE_PRIOR / (1 - ANCHOR_FREE_PRIOR)
            bias[:, self.geometry_fields :] += math.log(odds)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, self.geometry_fields + self.classes)


class SharedHead(nn.Module):
    """One branch for everything."""

    def __init__(self, body: nn.Module, predictor: Predictor):
        super().__init__()
        self.body, self.predictor = body, predictor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, fields = self.predictor(self.body(x)), self.predictor.geometry_fields
        return y[..., :fields], y[..., fields:]


class DecoupledHead(nn.Module):
    """A stem, then one 3×3 branch for the box and objectness and another for the classes."""

    def __init__(self, stem: nn.Module, width: int, stride: int, classes: int, architecture: Architecture):
        super().__init__()
        self.stem = stem
        self.box_layer = Conv(width, width, 3, architecture.activation)
        self.box_predictor = Predictor(width, stride, architecture, boxes=True, classes=0)
        self.class_layer = Conv(width, width, 3, architecture.activation)
        self.class_predictor = Predictor(width, stride, architecture, boxes=False, classes=classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.stem(x)
        return self.box_predictor(self.box_layer(x)), self.class_predictor(self.class_layer(x))


def build_head(width: int, stride: int, classes: int, architecture: Architecture) -> nn.Module:
    activation = architecture.activation
    stem = build_block(architecture.head_block, width, architecture)
    if architecture.head == "coupled":
        tiny = architecture.neck == "yolov7-tiny"
        widen = Conv(width, 2 * width, 3, activation) if tiny else RepConv(width, 2 * width, activation)
        predictor = Predictor(2 * width, stride, architecture, boxes=True, classes=classes, implicit=True)
        return SharedHead(nn.Sequential(stem, widen), predictor)
    if architecture.head == "shared":
        body = nn.Sequential(stem, Conv(width, width, 3, activation))
        return SharedHead(body, Predictor(width, stride, architecture, boxes=True, classes=classes))
    if architecture.head == "decoupled" and architecture.head_block == "none":
        stem = Conv(width, width, 1, activation)
    return DecoupledHead(stem, width, stride, classes, architecture)


def build_auxiliary_head(inputs: int, width: int, stride: int, classes: int, architecture: Architecture) -> nn.Module:
    """Zhao's auxiliary network: a head on the backbone's own map, which only sends gradients down in training."""
    activation = architecture.activation
    body = nn.Sequential(Conv(inputs, width, 1, activation), Conv(width, width, 3, activation))
    return SharedHead(body, Predictor(width, stride, architecture, boxes=True, classes=classes))
