"""Crops as a run would draw them, to look at beforehand. This needs no PyTorch."""

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import Dataset
from skyspot.formats.options import ReadOptions
from skyspot.formats.tiling import tile_dataset
from skyspot.sampling.crop import Crop
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store
from skyspot.spec.recipe import Recipe
from skyspot.training import plan

MOST_IMAGES = 1000  # each is opened to choose the scale, which more would hardly change


def first_crops(dataset: Dataset, recipe: Recipe, options: ReadOptions, count: int) -> tuple[list[Crop], Recipe]:
    """Crops of the declared train split, or else of all images, and the recipe with its choices made."""
    images = dataset.declared("train").images or dataset.images
    train = dataset.with_images(images[:: len(images) // MOST_IMAGES + 1])
    if not train.target_count:
        raise SkyspotError("There are no labelled objects to learn. Check the labels.")
    if recipe.tile_px:
        train = tile_dataset(train, recipe.tile_px, recipe.tile_overlap_px)
    profile = plan.plan_input(train, recipe, options)
    with Store(train, profile, options, cache_mb=0) as store:
        recipe = plan.plan_recipe(recipe, train, profile, store.targets)
        sampler = Sampler(store, recipe.model_copy(update={"batch": count}), seed=0)
        return sampler.batch(0), recipe
