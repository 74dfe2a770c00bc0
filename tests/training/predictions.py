"""Outputs and targets made by hand, so that assignment and losses are tested with no network."""

import torch

from skyspot.nn.slots import RawOutput, lay_out_slots, level_priors
from skyspot.training.targets import Targets


def make_raw(architecture, batch=1, height=64, width=64, classes=3, spread=1.0):
    """Seeded random outputs, or zeros if `spread` is 0. Each tensor is a leaf that takes gradients."""
    slots = lay_out_slots(height, width, architecture.strides_px, level_priors(architecture))
    random = torch.Generator().manual_seed(0)

    def draw(*fields):
        return (spread * torch.randn(batch, len(slots.centres), *fields, generator=random)).requires_grad_()

    def output(auxiliary):
        return RawOutput(draw(4), draw() if architecture.anchored else None, draw(classes), slots, auxiliary)

    return output(output(None) if architecture.auxiliary else None)


def make_targets(raw, boxes, labels):
    labels = torch.as_tensor(labels, dtype=torch.long)
    background = torch.ones(len(labels), raw.slots.height, raw.slots.width, dtype=torch.bool)
    return Targets(torch.as_tensor(boxes, dtype=torch.float32).reshape(*labels.shape, 4), labels, background)


def random_targets(raw, objects, seed=0, largest_px=40):
    """About a quarter of the rows, anywhere, are padding."""
    batch, _, classes = raw.classes.shape
    random = torch.Generator().manual_seed(seed)
    centres = torch.rand(batch, objects, 2, generator=random) * torch.tensor([raw.slots.width, raw.slots.height])
    halves = 0.5 + torch.rand(batch, objects, 2, generator=random) * largest_px / 2
    labels = torch.randint(-1, classes, (batch, objects), generator=random)
    return make_targets(raw, torch.cat([centres - halves, centres + halves], 2), labels)
