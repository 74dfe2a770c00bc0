"""The page of `skyspot inspect`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from skyspot.formats.dataset import Dataset, Fault
from skyspot.formats.options import ReadOptions
from skyspot.geometry import Detections
from skyspot.imagery import Window
from skyspot.imagery.statistics import sample_values
from skyspot.report import charts
from skyspot.report.gallery import (
    Panel,
    class_legend,
    gallery,
    image_colors,
    overview_columns,
    overview_window,
    with_ignored,
)
from skyspot.report.page import Page, Plate, Section
from skyspot.sampling.crop import Crop
from skyspot.sampling.store import open_image
from skyspot.spec.recipe import Recipe
from skyspot.table import Table

SAMPLE_ROWS = 3
CROPS, CROP_COLUMNS = 15, 5
IMAGES_FOR_BANDS, VALUES_PER_IMAGE = 24, 20_000


def data_page(
    name: str,
    facts: Mapping[str, str],
    tables: Sequence[Table],
    faults: Sequence[Fault],
    dataset: Dataset,
    options: ReadOptions,
    crops: Section,
) -> Page:
    labels = Detections.concatenate([image.objects for image in dataset.images])
    targets = labels[labels.flags == 0]
    sections = [
        Section("Likely mistakes", "" if faults else "None were found.", faults=faults),
        Section("Objects", tables=tables),
        *([Section("Classes and sizes", plates=_object_plates(targets, dataset))] if len(targets) else []),
        Section("Pixel values", plates=[_band_plate(dataset, options)]),
        Section("Samples", plates=[_sample_plate(dataset, options.bands)]),
        crops,
    ]
    headline = {"Images": len(dataset.images), "Objects": len(targets), "Classes": len(dataset.classes)}
    return Page(f"Data set {name}", sections, {name: f"{count:,}" for name, count in headline.items()}, facts)


def crop_section(crops: Sequence[Crop], recipe: Recipe, dataset: Dataset) -> Section:
    panels = []
    for crop in crops:
        height, width, bands = crop.pixels.shape
        colors = crop.pixels[..., [0, 1, 2] if bands >= 3 else [0, 0, 0]].clip(0, 255).astype(np.uint8)
        panels.append(Panel(colors, Window(0, 0, width, height), crop.objects))
    figure = gallery(panels, CROP_COLUMNS, class_legend(panels, dataset.classes), points=dataset.points)
    caption = (
        f"Augmented crops of {recipe.crop_px} px, at {recipe.scale:.3g} times the imagery's size. An object "
        "that is difficult or mostly cut off has no box, and is learnt neither as an object nor as background."
    )
    return Section("What training will see", plates=[Plate("crops", figure, caption)])


def _object_plates(targets: Detections, dataset: Dataset) -> list[Plate]:
    counts = np.bincount(targets.labels, minlength=len(dataset.classes))
    order, sides = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)], targets.sizes.max(axis=1)
    names = [dataset.classes[label] for label in order]
    sizes = {name: sides[targets.labels == label] for name, label in zip(names, order, strict=True)}
    per_image = np.array([image.target_count for image in dataset.images])
    return [
        Plate("classes", charts.bars(names, {"": counts[order]}, "Objects", ",d"), "Objects per class."),
        Plate("sizes", charts.size_ranges(sizes), "Sizes: the median, the middle half and the extremes."),
        Plate("shapes", charts.size_scatter(targets.sizes), "The objects' upright boxes."),
        Plate(
            "objects-per-image",
            charts.histogram(per_image, "Objects in the image", "Images"),
            f"Objects per image: {np.median(per_image):,g} at the median, and {per_image.max():,} at most.",
        ),
    ]


def _band_plate(dataset: Dataset, options: ReadOptions) -> Plate:
    images = dataset.images[:: -(-len(dataset.images) // IMAGES_FOR_BANDS)]
    samples = defaultdict(list)
    for image in images:
        with open_image(image, options) as scene:
            for band, values in zip(scene.band_names, sample_values(scene, VALUES_PER_IMAGE).T, strict=True):
                samples[band, scene.dtype].append(values)
    panels = []
    for (band, dtype), parts in samples.items():
        values = np.concatenate(parts)
        counts, edges = np.histogram(values, 64, (0, 256) if dtype == np.uint8 else None)
        curve = edges.repeat(2)[1:-1], 100 * counts.repeat(2) / max(len(values), 1)
        panels.append((f"{band}, {dtype}", {"": curve}))
    caption = (
        f"Valid pixels of each band, sampled from {len(images)} of the images. A spike at either end is saturation, "
        "or a border that is not marked as nodata."
    )
    return Plate("bands", charts.curves(panels, "Value as stored", "Pixels, %"), caption)


def _sample_plate(dataset: Dataset, bands: Sequence[int] | None) -> Plate:
    """Images in a fixed random order, those first that add the most classes."""
    images = [dataset.images[index] for index in np.random.default_rng(0).permutation(len(dataset.images))]
    unseen = {image: set(image.objects.labels[image.objects.flags == 0].tolist()) for image in images}
    panels: list[Panel] = []
    columns = overview_columns(dataset)
    while unseen and len(panels) < SAMPLE_ROWS * columns:
        image = max(unseen, key=lambda image: (len(unseen[image]), image.target_count > 0))
        shown = unseen.pop(image)
        unseen = {other: labels - shown for other, labels in unseen.items()}
        window, objects = (
            overview_window(image, image.objects.centers),
            with_ignored(image.objects, len(dataset.classes)),
        )
        panels.append(Panel(image_colors(image, window, columns, bands), window, objects, [image.name]))
    figure = gallery(panels, columns, class_legend(panels, dataset.classes), points=dataset.points)
    return Plate(
        "samples", figure, "Images with their labels, chosen to show many classes. Of a large scene, only a part."
    )
