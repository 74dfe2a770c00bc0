"""Set a run up: from nothing, from another model's weights, or from its own checkpoint."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.formats.splits import Splits
from skyspot.nn.devices import device_name, is_out_of_memory
from skyspot.nn.network import Network
from skyspot.nn.recovery import measure_norms
from skyspot.nn.size import measure_size
from skyspot.nn.transfer import transfer_weights
from skyspot.nn.weights import read_tensors
from skyspot.progress import Progress
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store
from skyspot.spec.architecture import Architecture
from skyspot.spec.metadata import ModelInfo
from skyspot.spec.recipe import Recipe, read_recipe, resolve
from skyspot.spec.settings import Length, RunSettings
from skyspot.training import plan
from skyspot.training.budget import Budget
from skyspot.training.checkpoint import RunRecord, load_checkpoint
from skyspot.training.data import check_images, read_splits
from skyspot.training.device_batch import check_batch, with_fitted_batch
from skyspot.training.job import Job
from skyspot.training.learner import Learner
from skyspot.training.process_settings import tuned_for_steps
from skyspot.training.run import Run, follow
from skyspot.training.schedule import Clock
from skyspot.training.team import Team, join_team

logger = logging.getLogger(__name__)

UNVALIDATED_MIN_SCORE = 0.25
CROPS_TO_MEASURE = 16
CHOSEN_FROM_DATA = ("strides_px", "anchors", "epochs")  # what a run may have changed in its preset or recipe


def run_job(job: Job, folder: Path, *, resume: bool, overwrite: bool, started: float, progress: Progress) -> None:
    with join_team(job.device) as team, tuned_for_steps(), ExitStack() as resources:
        try:
            if not team.place.leads:
                tensors, record = team.hand_out()
                learner, sampler, _ = _reopen(job, folder, tensors, record.settings, team, resources)
                team.gather(None)  # all are ready
                return follow(learner, sampler)
            record, learner, budget = (
                _resume_run(job, folder, started, team, resources)
                if resume
                else _start_run(job, started, team, resources)
            )
            check_batch(budget.sampler.batch_size, team)
            if team.place.size > 1:  # the others need neither the run's folder nor any weights that it starts from
                logger.info("%d processes share each batch.", team.place.size)
                team.hand_out(({name: tensor.cpu() for name, tensor in learner.state().items()}, record))
                team.gather(None)
            if team.device.type != "cpu":
                logger.info("Training on %s.", device_name(team.device))
            Run(folder, record, learner, budget, overwrite).complete(progress)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise SkyspotError(
                f"{team.device} has too little memory for this network. Close other programs that use it, or choose "
                "a smaller --model."
            ) from error


def _start_run(job: Job, started: float, team: Team, resources: ExitStack) -> tuple[RunRecord, Learner, Budget]:
    seed = job.seed or 0
    tensors, source = read_tensors(job.weights) if job.weights else ({}, None)
    job, architecture, recipe = resolve_job(job, source.architecture if source else None)
    _warn_of_start(job, architecture, recipe, source)
    earlier = source.trained_on if source else ()
    splits, trained_on = read_splits(job, recipe, earlier)
    profile = plan.plan_input(splits.train, recipe, job.options)
    store = resources.enter_context(Store(splits.train, profile, job.options, recipe.cache_mb))
    check_images(splits, store, job)
    on_cpu = team.device.type == "cpu"
    # Small crops would leave a GPU idle, and take a trained model away from the scale that it knows.
    start_small = on_cpu and not source
    sampler = Sampler(store, plan.plan_recipe(recipe, splits.train, profile, store.targets, start_small), seed)
    if not recipe.batch:
        sampler = with_fitted_batch(sampler, team)
    recipe = sampler.recipe
    if not source and "strides_px" not in {*job.settings, *(read_recipe(job.recipe) if job.recipe else ())}:
        architecture = plan.plan_strides(architecture, store.targets)
    architecture = plan.plan_anchors(architecture, recipe, store.targets, source.architecture if source else None)
    info = ModelInfo(
        architecture=architecture,
        classes=splits.train.classes,
        input=profile,
        object_sizes_px=plan.measure_objects(store.targets),
        crop_px=sampler.crop_px,
        trained_on=(*earlier, trained_on),
        min_score=UNVALIDATED_MIN_SCORE,
        nms_iou=recipe.nms_iou,
        points=splits.train.points,
        any_way_up=recipe.symmetries == "all",
        size=measure_size(architecture, len(splits.train.classes), len(profile.band_names)),
    )

    torch.manual_seed(seed)
    network = _first_network(info, recipe, tensors, source)
    if source and source.precision == "int8":  # recovered from an export, which has no BatchNorm
        pixels = np.stack([crop.pixels for crop in sampler.batch(0)[:CROPS_TO_MEASURE]])
        measure_norms(network, torch.from_numpy(pixels).permute(0, 3, 1, 2).float())
    pretrained = architecture.has_timm_backbone and recipe.backbone_weights != "random"

    if job.steps:
        length = Length(steps=job.steps)
    else:
        length = plan.plan_length(job.minutes, job.epochs or recipe.epochs, sampler.steps_per_epoch, on_cpu)
    record = RunRecord(
        settings=RunSettings(
            seed=seed,
            length=length,
            recipe=recipe,
            info=info,
            bands=job.options.bands,
            gsd_m=job.options.gsd_m,
            pretrained=pretrained,
        )
    )
    budget = Budget(Clock(length, started), sampler, splits, job.options, processes=team.place.size)
    return record, Learner(network, recipe, team, pretrained), budget


def _warn_of_start(job: Job, architecture: Architecture, recipe: Recipe, source: ModelInfo | None) -> None:
    if source and source.architecture.oriented and not architecture.oriented:
        logger.warning("%s finds oriented boxes. Without --oriented, this run learns upright ones.", job.weights)
    if recipe.expects_weights and not source:
        logger.warning(
            "This recipe is the second of two stages, and the first is missing: its experiment began with a model "
            "trained on %s. Give one with --weights. This run starts without.",
            recipe.expects_weights,
        )


def _first_network(
    info: ModelInfo, recipe: Recipe, tensors: dict[str, torch.Tensor], source: ModelInfo | None
) -> Network:
    """With the `tensors` of the model `source` where they fit, and ImageNet's in a backbone that it lacks."""
    network = Network(info.architecture, len(info.classes), info.bands)
    inherited = source is not None and source.architecture.backbone == info.architecture.backbone
    if not inherited and recipe.backbone_weights != "random":
        network.load_pretrained(user_path(recipe.backbone_weights) if recipe.backbone_weights else None)
    if source:
        logger.info("%s", transfer_weights(network, info.classes, tensors, source.classes, source.architecture))
    return network


def _resume_run(
    job: Job, folder: Path, started: float, team: Team, resources: ExitStack
) -> tuple[RunRecord, Learner, Budget]:
    """The run in `folder`, at its last checkpoint. Of its settings, only the length may change."""
    tensors, record = load_checkpoint(folder)
    _refuse_changed_settings(job, record.settings, folder)
    learner, sampler, splits = _reopen(job, folder, tensors, record.settings, team, resources)
    _change_length(record, job, learner.step, sampler.steps_per_epoch, folder)
    logger.info("Resuming at step %s, %.1f minutes in.", f"{learner.step:,}", record.elapsed_s / 60)
    clock = Clock(record.settings.length, started, record.elapsed_s, record.setup_s)
    return record, learner, Budget(clock, sampler, splits, job.options, record.validation_share, team.place.size)


def _reopen(
    job: Job, folder: Path, tensors: dict[str, torch.Tensor], settings: RunSettings, team: Team, resources: ExitStack
) -> tuple[Learner, Sampler, Splits]:
    """Take up a run whose choices are made: by an earlier command, or by the team's first process."""
    info, recipe = settings.info, settings.recipe
    job = _oriented(job) if info.architecture.oriented else job
    splits, trained_on = read_splits(job, recipe, info.trained_on[:-1])
    if (trained_on, splits.train.classes) != (info.trained_on[-1], info.classes):
        raise SkyspotError(
            f"{job.data} is not the data that {folder} began with: its training images or classes differ.\n"
            f"Give the same data and options, on every machine, or train a new run with --weights {folder}."
        )
    store = resources.enter_context(Store(splits.train, info.input, job.options, recipe.cache_mb))
    learner = Learner(Network(info.architecture, len(info.classes), info.bands), recipe, team, settings.pretrained)
    learner.restore(tensors)
    return learner, Sampler(store, recipe, settings.seed), splits


def _change_length(record: RunRecord, job: Job, step: int, steps_per_epoch: float, folder: Path) -> None:
    """Epochs count from the run's start. Minutes bound this command, unless they only repeat the run's own."""
    if job.minutes and job.minutes != record.settings.length.minutes:
        length = Length(minutes=record.elapsed_s / 60 + job.minutes)
    elif job.epochs:
        length = Length(steps=plan.steps_in(job.epochs, steps_per_epoch))
    else:
        return
    if length.steps and length.steps <= step:
        if record.finished or length == record.settings.length:
            return
        raise SkyspotError(
            f"{folder} has had {step / steps_per_epoch:.3g} epochs already. Give --epochs as a larger total."
        )
    record.settings, record.finished = record.settings.model_copy(update={"length": length}), False


def resolve_job(job: Job, start: Architecture | None) -> tuple[Job, Architecture, Recipe]:
    """--oriented and the setting `oriented` each bring the other. Neither comes with the weights of `start`."""
    architecture, recipe = resolve(job.model, job.recipe, job.settings, start and start.changed({"oriented": False}))
    if job.options.oriented or architecture.oriented:
        return _oriented(job), architecture.changed({"oriented": True}), recipe
    return job, architecture, recipe


def _oriented(job: Job) -> Job:
    return replace(job, options=replace(job.options, oriented=True))


def _refuse_changed_settings(job: Job, settings: RunSettings, folder: Path) -> None:
    stored = settings.model_dump() | settings.info.architecture.model_dump() | settings.recipe.model_dump()
    _, architecture, recipe = resolve_job(job, settings.info.architecture)
    resolved = architecture.model_dump() | recipe.model_dump()
    implied = {*architecture.model_dump(), *recipe.model_dump(exclude_defaults=True)} - {*CHOSEN_FROM_DATA}
    if not architecture.oriented:
        implied.remove("oriented")  # a run keeps its angles without the flag
    asked = {key: resolved[key] for key in (*implied, *job.settings) if resolved[key] is not None}
    asked |= {"bands": job.options.bands and tuple(job.options.bands), "gsd_m": job.options.gsd_m}
    asked |= {} if job.seed is None else {"seed": job.seed}
    for key, value in sorted(asked.items()):
        if value != stored[key]:
            raise SkyspotError(
                f"{folder} began with {key} = {stored[key]}, so it cannot be resumed with {value}.\n"
                f"Repeat what it began with, or train a new run with --weights {folder}."
            )
