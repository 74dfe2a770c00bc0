"""Batches of the toy squares, for tests that take real training steps."""

from models import tiny_input
from toy_data import write_squares

from skyspot.formats.options import DEFAULT_OPTIONS
from skyspot.formats.reading import read_dataset
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store
from skyspot.training.batches import collate


def draw_batches(folder, recipe, steps):
    dataset = read_dataset(write_squares(folder / "data", images=6).parent, DEFAULT_OPTIONS)
    with Store(dataset, tiny_input(), DEFAULT_OPTIONS, cache_mb=10) as store:
        sampler = Sampler(store, recipe, seed=1)
        return [collate(sampler.batch(step)) for step in range(steps)]
