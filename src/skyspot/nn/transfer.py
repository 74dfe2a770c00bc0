"""Start a network from another model's weights, across class lists, band counts and switches."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from skyspot.errors import SkyspotError
from skyspot.formats.names import meant_by
from skyspot.nn.heads import Predictor, geometry_fields
from skyspot.nn.network import Network
from skyspot.spec.architecture import Architecture

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Transfer:
    """What was loaded. As text, it is a notice for the user."""

    shares: dict[str, float]  # of the parameters of the backbone, the neck and the heads
    kept_classes: tuple[str, ...]
    new_classes: tuple[str, ...]

    def __str__(self) -> str:
        parts = ", ".join(f"{100 * share:.3g}% of the {part}" for part, share in self.shares.items())
        kept, new = (", ".join(names) or "none" for names in (self.kept_classes, self.new_classes))
        return f"Loaded {parts}. Classes kept: {kept}. Classes that start afresh: {new}."


@torch.no_grad()
def transfer_weights(
    network: Network,
    classes: Sequence[str],
    source_tensors: Mapping[str, Tensor],
    source_classes: Sequence[str],
    source_architecture: Architecture,
) -> Transfer:
    """Copy every layer that has the same name and shape in both. Classes are matched by name.

    Whatever has no counterpart keeps the weights that it has, so call `load_pretrained` first, if at all.
    """
    own = network.state_dict()  # shares the network's memory
    loaded: dict[str, int] = {}  # values copied, by tensor
    common = {name: alike[0] for name in classes if len(alike := meant_by(name, source_classes)) == 1}
    pairs = [(classes.index(mine), source_classes.index(theirs)) for mine, theirs in common.items()]
    if source_architecture.anchored and len(source_classes) == 1:
        pairs = []  # its one class logit was never trained
    kept: list[str] = []

    for prefix, layer in network.named_modules():
        if isinstance(layer, Predictor):
            names = [name for name in own if name.startswith(f"{prefix}.")]
            tensors = {name: own.pop(name) for name in names}
            if network.architecture.anchored == source_architecture.anchored:  # otherwise outputs mean other things
                copied = _copy_predictor(
                    layer, tensors, source_tensors, source_architecture, len(source_classes), pairs
                )
                loaded |= copied
                kept = list(common) if copied and layer.classes else kept
    loaded |= _copy_layers(own, source_tensors, network.bands)

    shares = {
        part: sum(loaded.get(name, 0) for name, _ in module.named_parameters(part))
        / sum(parameter.numel() for parameter in module.parameters())
        for part, module in (("backbone", network.backbone), ("neck", network.neck), ("heads", network.heads))
    }
    if not shares["backbone"]:
        raise SkyspotError(
            f"The starting model's backbone, {source_architecture.backbone}, shares no layer with this network's, "
            f"{network.architecture.backbone}.\nChoose the same backbone, or leave out --weights."
        )
    return Transfer(shares, tuple(kept), tuple(name for name in classes if name not in kept))


def _copy_layers(own: dict[str, Tensor], source: Mapping[str, Tensor], bands: int) -> dict[str, int]:
    """A convolution and its BatchNorm go together or not at all: the statistics describe that convolution alone."""
    first = next(iter(own))
    if first in source and (stem := source[first]).ndim == 4 and stem.shape[1] != bands == own[first].shape[1]:
        source = {**source, first: _adapt_to_bands(stem, bands)}
    loaded = {}
    follows_new_weights = False
    for name, tensor in own.items():  # in the order that the layers are declared
        fits = name in source and source[name].shape == tensor.shape
        if tensor.ndim > 1:
            follows_new_weights = not fits
        if fits and not follows_new_weights:
            loaded[name] = tensor.copy_(source[name]).numel()
    return loaded


def _adapt_to_bands(weight: Tensor, bands: int) -> Tensor:
    """Share a first layer's filters among `bands` inputs, so that a grey image gets the response that it got."""
    log.info("Adapting the first layer from %d bands to %d.", weight.shape[1], bands)
    repeated = weight[:, torch.arange(bands) % weight.shape[1]]
    return repeated + (weight.sum(1, keepdim=True) - repeated.sum(1, keepdim=True)) / bands


def _copy_predictor(
    layer: Predictor,
    own: dict[str, Tensor],
    source: Mapping[str, Tensor],
    source_architecture: Architecture,
    source_classes: int,
    pairs: list[tuple[int, int]],
) -> dict[str, int]:
    """Copy the box and objectness outputs, and those of each (own, source) pair of class indices."""
    geometry = layer.geometry_fields
    source_geometry = geometry_fields(source_architecture) if geometry else 0
    rows = [(field, field) for field in range(min(geometry, source_geometry))]  # only one may have turn codes
    if layer.classes:
        rows += [(geometry + mine, source_geometry + theirs) for mine, theirs in pairs]
    source_outputs = layer.anchors * (source_geometry + (source_classes if layer.classes else 0))
    weight = next(iter(own))
    if weight not in source or source[weight].shape != (source_outputs, *own[weight].shape[1:]):
        return {}
    own_rows, source_rows = [row for row, _ in rows], [row for _, row in rows]
    loaded = {}
    for name, tensor in own.items():
        if name.endswith(".shift"):  # one value for each input, not each output
            loaded[name] = tensor.copy_(source[name]).numel()
        else:
            values = source[name].unflatten(0, (layer.anchors, -1))[:, source_rows]
            tensor.unflatten(0, (layer.anchors, -1))[:, own_rows] = values.to(tensor)
            loaded[name] = values.numel()
    return loaded
