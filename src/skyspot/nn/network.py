"""The one builder: a backbone, a neck and a head for each level, as an `Architecture` describes them."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn

from skyspot.errors import SkyspotError
from skyspot.nn.fusion import fuse
from skyspot.nn.heads import build_auxiliary_head, build_head
from skyspot.nn.necks import TopDownNeck, YoloNeck
from skyspot.nn.slots import RawOutput, Slots, lay_out_slots, level_priors
from skyspot.nn.turning import rectangles
from skyspot.nn.yolo_backbone import YoloBackbone
from skyspot.spec.architecture import Architecture

if TYPE_CHECKING:
    from skyspot.nn.timm_backbone import TimmBackbone


class Network(nn.Module):
    """A detector with random weights. Building one downloads nothing."""

    priors: Tensor

    def __init__(self, architecture: Architecture, classes: int, bands: int = 3):
        super().__init__()
        self.architecture, self.classes, self.bands = architecture, classes, bands
        self.backbone = _build_backbone(architecture, bands)
        neck = TopDownNeck if architecture.neck == "top-down" else YoloNeck
        self.neck = neck(self.backbone.widths, architecture)
        # Keyed by stride, so that weights carry over to a network with other levels.
        self.heads, self.auxiliary_heads = nn.ModuleDict(), nn.ModuleDict()
        for stride, width in self.neck.widths.items():
            self.heads[str(stride)] = build_head(width, stride, classes, architecture)
            if architecture.auxiliary:
                inputs = self.backbone.widths[stride]
                self.auxiliary_heads[str(stride)] = build_auxiliary_head(inputs, width, stride, classes, architecture)
        self.register_buffer("priors", level_priors(architecture), persistent=False)

    def load_pretrained(self, file: Path | None = None) -> None:
        """Give a timm backbone its ImageNet weights, by name or from `file`, and `freeze`. YOLOv7's has none."""
        if not isinstance(self.backbone, YoloBackbone):
            self.backbone.load_pretrained(file)
            self.freeze()
        elif file is not None:
            raise SkyspotError(
                f"{file}: the {self.architecture.backbone} backbone takes no ImageNet weights.\n"
                "Leave the file out, or start from a trained skyspot model with --weights."
            )

    def freeze(self) -> None:
        """Stop the first `frozen_stages` of a timm backbone from training, BatchNorm's statistics included."""
        if not isinstance(self.backbone, YoloBackbone):
            self.backbone.freeze(self.architecture.frozen_stages)

    def forward(self, levels: Tensor) -> RawOutput:
        """`levels` is (B, bands, H, W), float, from 0 to 255; H and W are multiples of 32."""
        maps = self.backbone(levels)
        slots = lay_out_slots(levels.shape[2], levels.shape[3], self.architecture.strides_px, self.priors)
        output = self._predict(self.heads, self.neck(maps), slots)
        if self.training and self.auxiliary_heads:
            return replace(output, auxiliary=self._predict(self.auxiliary_heads, maps, slots))
        return output

    def decode(self, raw: RawOutput) -> tuple[Tensor, Tensor]:
        """Boxes (B, slots, 4) as x1, y1, x2, y2 in input pixels, and scores (B, slots, classes); float32.

        An oriented network's boxes are (B, slots, 5) rectangles: center x, center y, length, width, angle.
        """
        return raw.boxes() if raw.turns is None else rectangles(raw.boxes(), raw.turns), raw.scores()

    def fused(self) -> Self:
        """A copy for inference: the same outputs from fewer layers, without the auxiliary heads."""
        network = deepcopy(self).eval()
        network.auxiliary_heads.clear()
        fuse(network, self.priors.new_zeros(1, self.bands, 64, 64))
        return network.eval().requires_grad_(False)

    def _predict(self, heads: nn.ModuleDict, maps: dict[int, Tensor], slots: Slots) -> RawOutput:
        levels = [head(maps[int(stride)]) for stride, head in heads.items()]
        geometry, classes = (torch.cat(part, 1).float() for part in zip(*levels, strict=True))
        if self.architecture.anchored:
            return RawOutput(geometry[..., :4], geometry[..., 4], classes, slots)
        if self.architecture.oriented:
            return RawOutput(geometry[..., :4], None, classes, slots, turns=geometry[..., 4:])
        return RawOutput(geometry, None, classes, slots)


def _build_backbone(architecture: Architecture, bands: int) -> "TimmBackbone | YoloBackbone":
    if not architecture.has_timm_backbone:
        return YoloBackbone(architecture, bands)
    from skyspot.nn.timm_backbone import TimmBackbone  # importing timm takes seconds

    return TimmBackbone(architecture, bands)
