"""Fold a network into the fewest layers that give the same output in evaluation mode."""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


@torch.no_grad()
def fuse(module: nn.Module, sample: Tensor) -> None:
    """Change `module`, which is in evaluation mode, in place. `sample` is any input that it accepts."""
    _replace_with_fused_forms(module)
    for parent, conv_name, norm_name in _convolutions_feeding_norms(module, sample):
        norm = getattr(parent, norm_name)
        setattr(parent, conv_name, fuse_conv_bn_eval(getattr(parent, conv_name), norm))
        setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm keeps some activations inside the norm


def _replace_with_fused_forms(module: nn.Module) -> None:
    """A layer with a cheaper form for inference offers it through a `fused` method."""
    for name, child in module.named_children():
        if callable(fused := getattr(child, "fused", None)):
            setattr(module, name, fused().eval())
        else:
            _replace_with_fused_forms(child)


def convolutions_before_norms(module: nn.Module) -> list[tuple[nn.Module, str, str]]:
    """Each convolution that is declared just before a BatchNorm: their parent, and the two names."""
    return [
        (parent, conv_name, norm_name)
        for parent in module.modules()
        for (conv_name, conv), (norm_name, norm) in pairwise(parent.named_children())
        # A subclass of Conv2d may rescale its weights as it runs.
        if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d)
    ]


def _convolutions_feeding_norms(module: nn.Module, sample: Tensor) -> list[tuple[nn.Module, str, str]]:
    """Those of `convolutions_before_norms` that, when run, are seen to feed their BatchNorm."""
    neighbours = convolutions_before_norms(module)
    outputs: dict[int, Tensor] = {}
    inputs: dict[int, Tensor] = {}

    def note_output(pair: int, _conv: nn.Module, _arguments: tuple[Tensor], output: Tensor) -> None:
        outputs[pair] = output

    def note_input(pair: int, _norm: nn.Module, arguments: tuple[Tensor]) -> None:
        inputs[pair] = arguments[0]

    hooks = []
    for pair, (parent, conv_name, norm_name) in enumerate(neighbours):
        hooks.append(getattr(parent, conv_name).register_forward_hook(partial(note_output, pair)))
        hooks.append(getattr(parent, norm_name).register_forward_pre_hook(partial(note_input, pair)))
    module(sample)
    for hook in hooks:
        hook.remove()
    return [neighbours[pair] for pair, tensor in inputs.items() if outputs.get(pair) is tensor]
