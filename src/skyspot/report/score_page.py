"""The page of `skyspot evaluate`."""

from collections.abc import Mapping, Sequence

import numpy as np

from skyspot.formats.dataset import Dataset
from skyspot.report import charts, mistakes
from skyspot.report.drawing import shortened
from skyspot.report.gallery import Panel, class_legend, gallery, image_colors, overview_columns, overview_window
from skyspot.report.page import Page, Plate, Section
from skyspot.scoring.operating_point import totals_by_score
from skyspot.scoring.outcomes import Outcomes
from skyspot.scoring.precision import precision_curves
from skyspot.scoring.scores import Scores
from skyspot.scoring.tables import class_table, size_table
from skyspot.table import percent

IMAGE_ROWS = 2
TERMS = (
    "AP50 is the area under a class's precision-recall curve, where a detection must overlap its object by half (or, "
    "for points, lie near it); AP is its mean over stricter overlaps too. "
    "P is the share of detections that are right, R the share of objects "
    "that are found, and F1 their harmonic mean. Count bias is how far the number of detections is from the truth."
)


def score_page(
    source: str, facts: Mapping[str, str], dataset: Dataset, scores: Scores, bands: Sequence[int] | None
) -> Page:
    outcomes, figures = Outcomes(scores), scores.to_json()
    sized = scores.objects and scores.sizes
    sections = [
        Section("Scores", TERMS, tables=[class_table(figures)]),
        *([Section("By size", tables=[size_table(figures)], plates=[_by_size(scores)])] if sized else []),
        Section("Precision and recall", plates=precision_plates({source: scores})),
        _threshold(scores),
        _confusion(outcomes, dataset),
        *_mistakes(outcomes, dataset, bands),
        _images(outcomes, dataset, bands),
    ]
    return Page(f"Scores of {source}", sections, headline(figures), facts)


def headline(scores: Mapping[str, float | None]) -> dict[str, str]:
    names = {"map50": "mAP50", "map": "mAP", "precision": "Precision", "recall": "Recall", "f1": "F1"}
    return {name: percent(scores[key]) for key, name in names.items() if scores[key] is not None}


def precision_plates(models: Mapping[str, Scores]) -> list[Plate]:
    """Precision against recall for each class that has objects, and their mean, with the models overlaid."""
    first = next(iter(models.values()))
    if not first.objects:
        return []
    recalls = np.linspace(0, 1, 201)
    precisions = {name: 100 * precision_curves(each.matcher, each.matches, recalls) for name, each in models.items()}
    labels = np.flatnonzero(first.matches.objects)
    groups = [("Mean of classes", labels)] * (len(labels) > 1) + [(list(first.classes)[at], [at]) for at in labels]
    panels = [
        (shortened(title, 20), {name: (100 * recalls, table[rows].mean(axis=0)) for name, table in precisions.items()})
        for title, rows in groups
    ]
    caption = (
        "Precision against recall, as the lowest score kept falls. A curve that drops early has confident false "
        "alarms; one that ends early has objects that are never found."
    )
    return [Plate("precision-recall", charts.curves(panels, "Recall, %", "Precision, %", top=100), caption)]


def _by_size(scores: Scores) -> Plate:
    sizes = {name: row for name, row in scores.sizes.items() if row.objects}
    series = {"AP50": [100 * (row.ap50 or 0) for row in sizes.values()]}
    if scores.map is not None:
        series["AP"] = [100 * (row.ap or 0) for row in sizes.values()]
    caption = "By the objects' size in pixels: the square root of their area."
    return Plate("ap-by-size", charts.bars(list(sizes), series, "Percent", ".1f"), caption)


def _threshold(scores: Scores) -> Section:
    steps, hits, false_alarms = totals_by_score(scores.matcher, scores.matches)
    classes = [
        {
            "name": name,
            "objects": row.objects,
            "hits": hits[:, at].tolist(),
            "false_alarms": false_alarms[:, at].tolist(),
        }
        for at, (name, row) in enumerate(scores.classes.items())
    ]
    slider = {
        "scores": steps.round(6).tolist(),
        "start": int(steps.searchsorted(scores.best_score)),
        "classes": classes,
    }
    text = (
        f"Move the slider to see what --min-score would give. It starts at {scores.best_score:.3f}, where F1 is best; "
        "the rest of this page stays at that score. For all classes, counts are sums and percentages are means."
    )
    return Section("Choosing a threshold", text, slider=slider)


def _confusion(outcomes: Outcomes, dataset: Dataset) -> Section:
    caption = (
        "Shares of each row's total, which is in brackets. The last column holds objects that no detection "
        "fits, and the last row detections that fit no object."
    )
    figure = charts.confusion_matrix(outcomes.confusion(), dataset.classes)
    return Section("What is taken for what", plates=[Plate("confusion", figure, caption)])


def _mistakes(outcomes: Outcomes, dataset: Dataset, bands: Sequence[int] | None) -> list[Section]:
    def section(heading: str, panels: list[Panel], caption: str) -> Section:
        if not panels:
            return Section(heading, "There are none.")
        figure = gallery(panels, mistakes.COLUMNS, mistakes.legend(panels), points=dataset.points)
        return Section(heading, plates=[Plate(heading.lower().replace(" ", "-"), figure, caption)])

    alarms, misses = (
        mistakes.false_alarm_panels(outcomes, dataset, bands),
        mistakes.miss_panels(outcomes, dataset, bands),
    )
    return [
        section(
            "False alarms",
            alarms,
            f"The most confident {len(alarms)} of {outcomes.false_alarms.sum():,}, with class, score, likely cause "
            "and pixel. A real object where nothing is labelled is a fault of the labels.",
        ),
        section(
            "Misses",
            misses,
            f"{len(misses)} of {outcomes.missed.sum():,}, drawn evenly from the classes, with size, likely cause and "
            "pixel. skyspot explain --at X,Y shows what a model saw there.",
        ),
    ]


def _images(outcomes: Outcomes, dataset: Dataset, bands: Sequence[int] | None) -> Section:
    owners, centers = outcomes.errors()
    errors = np.bincount(owners, minlength=len(dataset.images))
    panels, columns = [], overview_columns(dataset)
    for index in np.argsort(-errors, kind="stable")[: IMAGE_ROWS * columns]:
        image = dataset.images[index]
        window = overview_window(image, centers[owners == index])
        colors = image_colors(image, window, columns, bands)
        lines = [f"{image.name.rpartition('/')[2]}: {errors[index]:,} false alarms and misses"]
        panels.append(
            [Panel(colors, window, pick(outcomes, index), lines) for pick in (mistakes.by_class, mistakes.by_outcome)]
        )
    found, judged = zip(*panels, strict=True)
    plates = [
        Plate(
            "detections",
            gallery(found, columns, class_legend(found, dataset.classes), points=dataset.points),
            "Detections by class. Of a large scene, only a part is shown.",
        ),
        Plate(
            "outcomes",
            gallery(judged, columns, mistakes.legend(judged), points=dataset.points),
            "The same images, by what is right and wrong.",
        ),
    ]
    return Section("The images with the most errors", plates=plates)
