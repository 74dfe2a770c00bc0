"""The page of `skyspot compare`."""

from collections.abc import Mapping, Sequence

import numpy as np

from skyspot.formats.dataset import Dataset
from skyspot.imagery import Window
from skyspot.report import charts, mistakes
from skyspot.report.gallery import (
    LARGEST_VIEW_PX,
    Panel,
    class_legend,
    gallery,
    image_colors,
    overview_columns,
    window_around,
)
from skyspot.report.page import Page, Plate, Section
from skyspot.report.run_page import History, training_plates
from skyspot.report.score_page import precision_plates
from skyspot.scoring.outcomes import Outcomes
from skyspot.scoring.scores import Scores
from skyspot.table import Table, percent

PLACES_SHOWN = 5
PLACE_OBJECTS_ACROSS, LEAST_PLACE_PX = 4, 96


def comparison_page(
    facts: Mapping[str, str],
    summary: Table,
    differences: Table,
    dataset: Dataset,
    models: Mapping[str, Scores],
    histories: Mapping[str, History],
    bands: Sequence[int] | None,
) -> Page:
    """The first of `models` is the baseline."""
    tests = (
        "Each model less the baseline, in points. The 95% intervals come from drawing the same images again for "
        "both, or blocks of them if they are few: one that holds 0 means that other imagery of this kind could "
        "reverse the order. The paired t-test takes the classes' AP50 as its samples, so needs two. Neither says how "
        "a second training run would differ."
    )
    costs = (
        "P, R and F1 are at each model's own best score. The time is that of the network alone, on this machine, as "
        "detect runs it: an export in 8 bits is faster than one in float. A file of results has no size or time."
    )
    sections = [
        Section("Scores, size and speed", costs, tables=[summary]),
        Section("Are the differences real?", tests, tables=[differences]),
        _by_class(models),
        Section("Precision and recall", plates=precision_plates(models)),
        *([Section("Training", plates=training_plates(histories))] if any(histories.values()) else []),
        _places({name: Outcomes(scores) for name, scores in models.items()}, dataset, bands),
    ]
    return Page(f"Comparison of {', '.join(models)}", sections, facts=facts)


def _by_class(models: Mapping[str, Scores]) -> Section:
    (baseline, first), *_ = models.items()
    classes = [name for name, row in first.classes.items() if row.objects]
    ap50 = {name: np.array([scores.classes[each].ap50 for each in classes]) for name, scores in models.items()}
    rows = [
        [name, f"{first.classes[name].objects:,}", *(percent(values[at]) for values in ap50.values())]
        for at, name in enumerate(classes)
    ]
    plates = []
    if len(classes) > 2:
        figure = charts.radar(classes, {name: 100 * values for name, values in ap50.items()})
        plates.append(Plate("radar", figure, "AP50 of each class, from 0 at the centre to 100 at the rim."))
    if len(classes) > 1:
        gains = {name: 100 * (values - ap50[baseline]) for name, values in ap50.items() if name != baseline}
        figure = charts.bars(classes, gains, "Difference in AP50, points", "+.1f", first_look=1)
        plates.append(Plate("class-differences", figure, f"The gain of {', '.join(gains)} over {baseline}."))
    return Section("AP50 by class", tables=[Table(["Class", "Objects", *models], rows)], plates=plates)


def differing_places(models: Sequence[Outcomes], dataset: Dataset) -> list[tuple[int, Window]]:
    """The images and windows in which the models' numbers of errors differ most, one in an image where that can be."""
    errors = [outcomes.errors() for outcomes in models]
    images, centers = (np.concatenate(column) for column in zip(*errors, strict=True))
    owners = np.repeat(np.arange(len(models)), [len(each) for each, _ in errors])
    sides = models[0].matcher.truth.sizes.max(axis=1)
    side_px = max(PLACE_OBJECTS_ACROSS * float(np.median(sides)) if len(sides) else 0, LEAST_PLACE_PX)
    cells, cell_of = np.unique(np.column_stack([images, centers // side_px]), axis=0, return_inverse=True)
    counts = np.zeros((len(cells), len(models)), int)
    np.add.at(counts, (cell_of, owners), 1)
    spread = np.ptp(counts, axis=1)
    order = np.argsort(-spread, kind="stable")[: np.count_nonzero(spread)]
    repeats_image = np.ones(len(order), bool)
    repeats_image[np.unique(cells[order, 0], return_index=True)[1]] = False
    places = []
    for cell in order[np.argsort(repeats_image, kind="stable")][:PLACES_SHOWN]:
        index, inside = int(cells[cell, 0]), centers[cell_of == cell]
        image, middle = dataset.images[index], (inside.min(axis=0) + inside.max(axis=0)) / 2
        places.append((index, window_around(middle, 1.2 * side_px, image.width, image.height)))
    return places


def _places(models: Mapping[str, Outcomes], dataset: Dataset, bands: Sequence[int] | None) -> Section:
    heading, places = "Where they differ most", differing_places(list(models.values()), dataset)
    if not places:
        return Section(heading, "They make as many errors as each other in every place.")
    columns = len(models) + 1
    enlarged: list[Panel] = []
    for index, window in places:
        image = dataset.images[index]
        around = window_around(
            np.reshape(window.bounds, (2, 2)).mean(axis=0), LARGEST_VIEW_PX, image.width, image.height
        )
        lines = [image.name.rpartition("/")[2]]
        enlarged.append(Panel(image_colors(image, around, columns, bands), around, lines=lines, frame=window))
        colors = image_colors(image, window, columns, bands)
        enlarged += [Panel(colors, window, mistakes.by_outcome(each, index), [name]) for name, each in models.items()]

    index, around, whole_columns = places[0][0], enlarged[0].window, overview_columns(dataset)
    colors = image_colors(dataset.images[index], around, whole_columns, bands)
    whole = [
        Panel(colors, around, mistakes.by_class(each, index), [name], places[0][1]) for name, each in models.items()
    ]
    plates = [
        Plate(
            "places",
            gallery(enlarged, columns, mistakes.legend(enlarged), points=dataset.points),
            "The places where the numbers of errors differ most: framed in their image, then enlarged for each model.",
        ),
        Plate(
            "side-by-side",
            gallery(whole, whole_columns, class_legend(whole, dataset.classes), points=dataset.points),
            "The first of those images under every model, with detections by class.",
        ),
    ]
    return Section(heading, plates=plates)
