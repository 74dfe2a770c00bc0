"""A batch that is large enough for the devices at hand."""

import torch

from skyspot.errors import SkyspotError
from skyspot.sampling.sampler import Sampler
from skyspot.training.team import Team

GIB_PER_CPU_BATCH = 4
MOST_CPU_BATCHES = 4  # on one GPU; beyond that, a run of given epochs has too few steps
FEWEST_STEPS_PER_EPOCH = 40
FEWEST_CROPS = 4  # in one process, for BatchNorm's sake


def with_fitted_batch(sampler: Sampler, team: Team) -> Sampler:
    return Sampler(sampler.store, sampler.recipe.model_copy(update={"batch": fit_batch(sampler, team)}), sampler.seed)


def fit_batch(sampler: Sampler, team: Team) -> int:
    """The crops in a step, over all processes. `sampler` has the batch that suits one CPU."""
    per_device = 1.0
    if team.device.type == "cuda":
        memory_gib = torch.cuda.get_device_properties(team.device).total_memory / 2**30
        per_device = min(memory_gib / GIB_PER_CPU_BATCH, MOST_CPU_BATCHES)
    processes = team.place.size
    factor = max(1, round(min(per_device * processes, sampler.steps_per_epoch / FEWEST_STEPS_PER_EPOCH)))
    if processes == 1:
        return factor * sampler.batch_size
    return processes * max(factor * sampler.batch_size // processes, FEWEST_CROPS)


def check_batch(batch: int, team: Team) -> None:
    if batch < team.place.size:
        raise SkyspotError(
            f"A batch of {batch} crops cannot be shared by {team.place.size} processes. "
            "Start fewer, or give a new run a larger --set batch."
        )
