"""Score a data set, whose scenes may be labelled only in part."""

from collections.abc import Sequence

import shapely

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.geometry import Detections
from skyspot.scoring.protocols import Protocol, choose_protocol
from skyspot.scoring.scores import Scores, score


def score_dataset(
    dataset: Dataset, found: Sequence[Detections], protocol: Protocol | None = None, *, area_km2: float | None = None
) -> Scores:
    """Score each image's detections, in scene pixels and the data set's class indices, on its labelled ground.

    With no `protocol`, points are scored by distance, and polygons where labels and detections are both oriented.
    """
    truth = [image.objects for image in dataset.images]
    if protocol is None:
        oriented = all(any(objects.corners is not None for objects in side) for side in (truth, found))
        protocol = choose_protocol(points=dataset.points, oriented=oriented and not dataset.points)
    return score(
        truth,
        [_on_labelled_ground(image, objects) for image, objects in zip(dataset.images, found, strict=True)],
        dataset.classes,
        protocol,
        image_sizes=[(image.width, image.height) for image in dataset.images],
        megapixels=sum(map(labelled_pixels, dataset.images)) / 1e6,
        area_km2=area_km2,
    )


def labelled_pixels(image: LabelledImage) -> float:
    return image.width * image.height if image.area is None else image.area.area


def _on_labelled_ground(image: LabelledImage, found: Detections) -> Detections:
    return found if image.area is None else found[shapely.intersects_xy(image.area, *found.centers.T)]
