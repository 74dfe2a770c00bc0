"""Grad-CAM and LayerCAM for detectors: which parts of the input raise the scores of some detections."""

from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.nn.heads import Predictor
from skyspot.nn.network import Network
from skyspot.nn.slots import RawOutput

CENTRAL_SHARE = 0.25  # a slot speaks of a detection if their centres are within this share of its size
STRONG_SHARE = 0.5  # and if it scores this share of the best such slot's score


class GradCam:
    """Heat at one part of a network, at all of its strides ("neck") or at one ("neck.8").

    With `pooled`, each channel has one weight, its mean gradient: Grad-CAM (Selvaraju et al. 2017). Otherwise each
    place keeps its own gradient where that is positive: LayerCAM (Jiang et al. 2021). A small object's gradients are
    local, and their mean over a tile can put the heat anywhere.
    """

    def __init__(self, network: Network, layer: str, device: torch.device, pooled: bool) -> None:
        strides = {"backbone": network.backbone.widths, "neck": network.neck.widths, "head": network.neck.widths}
        names = [name for part, widths in strides.items() for name in (part, *(f"{part}.{at}" for at in widths))]
        if layer not in names:
            raise SkyspotError(f"--layer {layer}: this model has no such layer. Choose from: {', '.join(names)}.")
        self.part, _, stride = layer.partition(".")
        self.strides = [int(stride)] if stride else network.architecture.strides_px
        self.network, self.device, self.pooled = network.to(device).eval().requires_grad_(False), device, pooled

    @property
    def method(self) -> str:
        return "Grad-CAM" if self.pooled else "LayerCAM"

    @torch.enable_grad()
    def __call__(self, levels: np.ndarray, targets: Detections) -> np.ndarray:
        """(H, W) heat from 0 up, for (H, W, bands) levels and detections in their pixels. Sides are multiples of 32."""
        batch = torch.tensor(levels, device=self.device)[None].permute(0, 3, 1, 2).float().requires_grad_()
        raw, maps = self._forward(batch)
        gradients = torch.autograd.grad(_evidence(raw, targets), maps, materialize_grads=True)
        heat = torch.zeros_like(batch[:, :1])
        for features, gradient in zip(maps, gradients, strict=True):
            weights = gradient.mean((2, 3), keepdim=True) if self.pooled else gradient.relu()
            level = (weights * features).sum(1, keepdim=True).relu()
            heat += interpolate(level.detach(), batch.shape[2:], mode="bilinear")
        return heat[0, 0].cpu().numpy()

    def _forward(self, batch: Tensor) -> tuple[RawOutput, list[Tensor]]:
        maps: list[Tensor] = []
        with ExitStack() as hooks:
            if self.part == "head":
                heads = nn.ModuleList(self.network.heads[str(stride)] for stride in self.strides)
                for predictor in (layer for layer in heads.modules() if isinstance(layer, Predictor)):
                    hooks.enter_context(predictor.register_forward_pre_hook(lambda _, inputs: maps.extend(inputs)))
            else:
                hook = self.network.get_submodule(self.part).register_forward_hook(
                    lambda _, __, by_stride: maps.extend(by_stride[stride] for stride in self.strides)
                )
                hooks.enter_context(hook)
            return self.network(batch), maps


def _evidence(raw: RawOutput, targets: Detections) -> Tensor:
    """The logits of the detections' slots, weighted by score. Scores would not do: a high one has no gradient."""
    logits = raw.classes[0]
    if raw.objectness is not None:  # with one class, objectness is the whole score
        logits = raw.objectness[0, :, None] + logits * (logits.shape[1] > 1)
    boxes, scores = (tensor[0].detach().cpu().numpy() for tensor in (raw.boxes(), raw.scores()))
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    weights = np.zeros_like(scores)
    for center, size, label in zip(targets.centers, targets.sizes, targets.labels, strict=True):
        distances = np.maximum(np.abs(x - center[0]) / size[0], np.abs(y - center[1]) / size[1])
        slots = np.flatnonzero(distances <= max(CENTRAL_SHARE, distances.min()))
        slots = slots[scores[slots, label] >= STRONG_SHARE * scores[slots, label].max()]
        weights[slots, label] = scores[slots, label]
    return (logits * torch.from_numpy(weights).to(logits.device)).sum()
