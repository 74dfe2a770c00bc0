"""Make every choice that the user left open, from the training data."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from skyspot.formats.dataset import Dataset
from skyspot.formats.options import ReadOptions
from skyspot.geometry import Detections
from skyspot.imagery import InputProfile, Scene, fit_input
from skyspot.sampling.store import Store, open_image
from skyspot.spec.architecture import Architecture
from skyspot.spec.metadata import ObjectSizes
from skyspot.spec.recipe import Recipe
from skyspot.spec.settings import Length
from skyspot.training import sizing

logger = logging.getLogger(__name__)

UPRIGHT_TURN_DEG = 15.0
DEFAULT_EPOCHS = 60
FEWEST_DEFAULT_STEPS = 1000
LONGEST_DEFAULT_CPU_MINUTES = 30
LONGEST_DEFAULT_GPU_MINUTES = 240


def plan_input(train: Dataset, recipe: Recipe, options: ReadOptions) -> InputProfile:
    """Bands, their scaling, the ground resolution and the working scale."""

    def scenes() -> Iterator[Scene]:
        for image in train.images:
            with open_image(image, options) as scene:
                yield scene

    profile = fit_input(scenes())
    if recipe.scale:
        return replace(profile, scale=recipe.scale)
    with Store(train, profile, options, cache_mb=0) as store:
        if recipe.fit_images and recipe.crop_px:
            longer_sides = (store.extents[:, 2:] - store.extents[:, :2]).max(axis=1)
            return replace(profile, scale=recipe.crop_px / float(np.median(longer_sides)))
        return replace(profile, scale=sizing.choose_scale(store.targets))


def measure_objects(targets: Detections) -> ObjectSizes:
    smallest, median, p99, largest = np.quantile(targets.sizes.max(axis=1), [0, 0.5, 0.99, 1]).round(1).tolist()
    return ObjectSizes(smallest=smallest, median=median, p99=p99, largest=largest)


def plan_recipe(
    recipe: Recipe, train: Dataset, profile: InputProfile, targets: Detections, start_small: bool = False
) -> Recipe:
    crop_px = recipe.crop_px or sizing.choose_crop_px(measure_objects(targets).p99)
    symmetries = recipe.symmetries or ("mirror" if train.oblique else "all")
    # The further an upright box is turned, the less exact it is, so only oriented ones go to every angle.
    any_angle_deg = 0.0 if symmetries != "all" else 45.0 if train.oriented else UPRIGHT_TURN_DEG
    choices = {
        "scale": profile.scale,
        "crop_px": crop_px,
        "first_size": recipe.first_size or (sizing.choose_first_size(targets) if start_small else 1.0),
        "batch": recipe.batch or sizing.choose_batch(crop_px),
        "mosaic_across": recipe.mosaic_across or sizing.choose_mosaic_across(targets, crop_px),
        "symmetries": symmetries,
        "rotation_deg": any_angle_deg if recipe.rotation_deg is None else recipe.rotation_deg,
    }
    return recipe.model_copy(update=choices)


def plan_strides(architecture: Architecture, targets: Detections) -> Architecture:
    """Give skyspot's own networks a stride-4 level for tiny objects. The papers' networks stay as published."""
    if not architecture.has_timm_backbone or architecture.anchors or not sizing.needs_fine_stride(targets):
        return architecture
    logger.info("The objects are tiny, so the network gets a level at stride 4.")
    return architecture.changed({"strides_px": (4, *architecture.strides_px)})


def plan_anchors(
    architecture: Architecture, recipe: Recipe, targets: Detections, source: Architecture | None
) -> Architecture:
    """Fit anchors anew, unless they were given, or come with the weights of `source` and can reach the objects."""
    from skyspot.training.anchors import fit_anchors  # `inspect` plans crops without PyTorch

    inherits = source and source.anchored and architecture.anchored and source.strides_px == architecture.strides_px
    if source and inherits and not architecture.anchors:
        inherited = architecture.changed({"anchors": source.anchors})
        return fit_anchors(targets.sizes, inherited, force=bool(recipe.refit_anchors))
    if architecture.anchors and not recipe.refit_anchors:
        return architecture
    return fit_anchors(targets.sizes, architecture, force=recipe.refit_anchors is not False)


def steps_in(epochs: float, steps_per_epoch: float) -> int:
    return max(round(epochs * steps_per_epoch), 1)


def plan_length(minutes: float | None, epochs: float | None, steps_per_epoch: float, on_cpu: bool) -> Length:
    if minutes:
        return Length(minutes=minutes)
    if epochs:
        return Length(steps=steps_in(epochs, steps_per_epoch))
    return Length(
        steps=max(steps_in(DEFAULT_EPOCHS, steps_per_epoch), FEWEST_DEFAULT_STEPS),
        minutes=LONGEST_DEFAULT_CPU_MINUTES if on_cpu else LONGEST_DEFAULT_GPU_MINUTES,
    )
