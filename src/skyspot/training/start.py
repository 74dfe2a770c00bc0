"""Set a run up: from nothing, from another model's weights, or from its own checkpoint."""

import logging
from contextlib import ExitStack
from pathlib import Path

import torch

from skyspot.errors import SkyspotError
from skyspot.nn.devices import pick_device
from skyspot.nn.network import Network
from skyspot.nn.transfer import transfer_weights
from skyspot.nn.weights import read_tensors
from skyspot.progress import Progress
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store
from skyspot.spec.metadata import ModelInfo
from skyspot.spec.recipe import resolve
from skyspot.spec.settings import Length, RunSettings
from skyspot.training import plan
from skyspot.training.budget import Budget
from skyspot.training.checkpoint import RunRecord, load_checkpoint
from skyspot.training.data import check_images, read_splits
from skyspot.training.job import Job
from skyspot.training.learner import Learner
from skyspot.training.run import Run
from skyspot.training.schedule import Clock

logger = logging.getLogger(__name__)

UNVALIDATED_MIN_SCORE = 0.25
CHOSEN_FROM_DATA = ("strides_px", "anchors", "epochs")  # what a run may have changed in its preset or recipe


def run_job(job: Job, folder: Path, *, resume: bool, started: float, progress: Progress) -> None:
    with ExitStack() as resources:
        run = (_resume_run if resume else _start_run)(job, folder, started, resources)
        run.complete(progress)


def _start_run(job: Job, folder: Path, started: float, resources: ExitStack) -> Run:
    """A new run. Nothing is written to `folder` yet."""
    if job.options.oriented:
        raise SkyspotError("skyspot trains on upright boxes only. Leave out --oriented.")
    device, seed = pick_device(job.device), job.seed or 0
    tensors, source = read_tensors(job.weights) if job.weights else ({}, None)
    architecture, recipe = resolve(job.model, job.recipe, job.settings, source.architecture if source else None)
    if recipe.expects_weights and not source:
        logger.warning(
            "This recipe is the second of two stages, and the first is missing: its experiment began with a model "
            "trained on %s. Give one with --weights. This run starts without.",
            recipe.expects_weights,
        )
    earlier = source.trained_on if source else ()
    splits, trained_on = read_splits(job, recipe, earlier)
    check_images(splits, job)
    profile = plan.plan_input(splits.train, recipe, job.options)
    store = resources.enter_context(Store(splits.train, profile, job.options, recipe.cache_mb))
    sizes = plan.measure_objects(store.targets)
    recipe = plan.plan_recipe(recipe, splits.train, profile, sizes)
    sampler = Sampler(store, recipe, seed)
    if "strides_px" not in job.settings:
        architecture = plan.plan_strides(architecture, store.targets)
    info = ModelInfo(
        architecture=plan.plan_anchors(architecture, recipe, store.targets, source.architecture if source else None),
        classes=splits.train.classes,
        input=profile,
        object_sizes_px=sizes,
        crop_px=sampler.crop_px,
        trained_on=(*earlier, trained_on),
        min_score=UNVALIDATED_MIN_SCORE,
        nms_iou=recipe.nms_iou,
        points=splits.train.points,
    )

    torch.manual_seed(seed)
    network = Network(info.architecture, len(info.classes), info.bands)
    inherited = source is not None and source.architecture.backbone == architecture.backbone
    if not inherited and recipe.backbone_weights != "random":
        network.load_pretrained(Path(recipe.backbone_weights) if recipe.backbone_weights else None)
    if source:
        logger.info("%s", transfer_weights(network, info.classes, tensors, source.classes, source.architecture))
    pretrained = architecture.has_timm_backbone and recipe.backbone_weights != "random"

    if job.steps:
        length = Length(steps=job.steps)
    else:
        length = plan.plan_length(
            job.minutes, job.epochs or recipe.epochs, sampler.steps_per_epoch, device.type == "cpu"
        )
    record = RunRecord(settings=RunSettings(seed=seed, length=length, recipe=recipe, info=info, pretrained=pretrained))
    budget = Budget(Clock(length, started), sampler, splits, job.options)
    return Run(folder, record, Learner(network, recipe, device, pretrained), budget)


def _resume_run(job: Job, folder: Path, started: float, resources: ExitStack) -> Run:
    """The run in `folder`, at its last checkpoint. Of its settings, only the length may change."""
    device = pick_device(job.device)
    tensors, record = load_checkpoint(folder)
    settings = record.settings
    info, recipe = settings.info, settings.recipe
    _refuse_changed_settings(job, settings, folder)
    splits, trained_on = read_splits(job, recipe, info.trained_on[:-1])
    if (trained_on, splits.train.classes) != (info.trained_on[-1], info.classes):
        raise SkyspotError(
            f"{job.data} is not the data that {folder} began with: its training images or classes differ.\n"
            f"Resume with the same data and options, or train a new run with --weights {folder}."
        )
    sampler = Sampler(
        resources.enter_context(Store(splits.train, info.input, job.options, recipe.cache_mb)), recipe, settings.seed
    )
    if job.minutes or job.epochs:
        length = plan.plan_length(job.minutes, job.epochs, sampler.steps_per_epoch, device.type == "cpu")
        record.finished &= (
            length == settings.length or Clock(length, started, record.elapsed_s).fraction(int(tensors["step"])) == 1
        )
        record.settings = settings.model_copy(update={"length": length})
    learner = Learner(Network(info.architecture, len(info.classes), info.bands), recipe, device, settings.pretrained)
    learner.restore(tensors)
    logger.info("Resuming at step %s, %.1f minutes in.", f"{learner.step:,}", record.elapsed_s / 60)
    clock = Clock(record.settings.length, started, record.elapsed_s, record.setup_s)
    return Run(folder, record, learner, Budget(clock, sampler, splits, job.options))


def _refuse_changed_settings(job: Job, settings: RunSettings, folder: Path) -> None:
    stored = settings.info.architecture.model_dump() | settings.recipe.model_dump() | {"seed": settings.seed}
    architecture, recipe = resolve(job.model, job.recipe, job.settings, settings.info.architecture)
    asked = architecture.model_dump() | recipe.model_dump(exclude_defaults=True) | {"seed": job.seed}
    for key, value in asked.items():
        if value is not None and value != stored[key] and (key in job.settings or key not in CHOSEN_FROM_DATA):
            raise SkyspotError(
                f"{folder} began with {key} = {stored[key]}, so it cannot be resumed with {value}.\n"
                f"Leave the setting out, or train a new run with --weights {folder}."
            )
