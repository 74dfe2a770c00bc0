"""Scan the images of a labelled data set, for scoring."""

from collections.abc import Iterator, Sequence

from skyspot.formats.dataset import Dataset
from skyspot.geometry import Detections
from skyspot.imagery import open_scene
from skyspot.inference.finder import Finder
from skyspot.inference.scan import Row
from skyspot.inference.workers import Pending, finish_in_order
from skyspot.progress import Progress, silent


def find_in_dataset(
    finder: Finder,
    dataset: Dataset,
    *,
    bands: Sequence[int] | None = None,
    gsd_m: float | None = None,
    progress: Progress = silent,
) -> list[Detections]:
    """What the model finds on each image's labelled ground, down to the scoring floor, in its own class indices."""

    def start_rows() -> Iterator[Pending[Row]]:
        for image in dataset.images:
            with open_scene(image.path, name=image.name, bands=bands, gsd_m=gsd_m) as scene:
                yield from finder.start_rows(scene, min_score=finder.scoring_floor, area=image.area)

    found: list[Detections] = []
    parts = []
    for row in finish_in_order(start_rows()):
        progress("Detecting", (len(found) + row.fraction) / len(dataset.images))
        parts.append(row.objects)
        if row.fraction == 1:
            found.append(Detections.concatenate(parts))
            parts = []
    return found
