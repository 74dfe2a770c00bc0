"""What a model trained on, and so what is left to score it on."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import SPLITS, Dataset, LabelledImage, usual_spelling
from skyspot.formats.kinship import Place, fingerprint, own_place, place_of

log = logging.getLogger(__name__)

MAX_LANDMARKS = 1000
MARKS_PER_IMAGE = 3
WHOLE = ""


@dataclass(frozen=True)
class TrainedOn:
    """Images by their content, and ground by its position, so that moving or renaming files hides nothing.

    Attributes:
        files: By each file's fingerprint, the WKT of the pixels that were trained on, or `WHOLE`.
        scenes: By the frame of each plain image, its fingerprint. Tiles that are named after it lie in that frame.
        ground: By frame, the WKT of the ground that was trained on.
        landmarks: By frame, the x, y of some of the objects there.
        marks: By each plain image's fingerprint, the x, y of a few of its objects. With its stem, they tell a copy
            that was saved again.
    """

    files: dict[str, str] = field(default_factory=dict)
    scenes: dict[str, str] = field(default_factory=dict)
    ground: dict[str, str] = field(default_factory=dict)
    landmarks: dict[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)
    marks: dict[str, tuple[tuple[int, int], ...]] = field(default_factory=dict)


def record_training(dataset: Dataset) -> TrainedOn:
    areas, grounds = defaultdict(list), defaultdict(list)
    centers: dict[str, list[list[float]]] = defaultdict(list)
    scenes, marks = {}, {}
    for image in dataset.images:
        areas[content := fingerprint(image.path)].append(image)
        targets = image.objects.centers[image.objects.flags == 0]
        if place := place_of(image):
            grounds[place.frame].append(place.to_frame(image.ground))
            centers[place.frame] += place.outward(targets).round(9).tolist()
        else:
            scenes[own_place(image).frame] = content
            marks[content] = tuple((round(x), round(y)) for x, y in targets[:MARKS_PER_IMAGE].tolist())
    step = sum(map(len, centers.values())) // MAX_LANDMARKS + 1
    return TrainedOn(
        {content: _pixels_used(images) for content, images in areas.items()},
        scenes,
        {frame: shapely.to_wkt(shapely.union_all(parts).simplify(1e-9), 9) for frame, parts in grounds.items()},
        {frame: tuple((x, y) for x, y in points[::step]) for frame, points in centers.items()},
        marks,
    )


def unseen(dataset: Dataset, records: Sequence[TrainedOn]) -> Dataset:
    """The images, and parts of images, that no record covers. There may be none."""
    images = list(dataset.images)
    known = [(fingerprint(image.path), place_of(image)) for image in images] if records else []
    for record in records:
        grounds = {frame: shapely.make_valid(shapely.from_wkt(wkt)) for frame, wkt in record.ground.items()}
        for index, (content, place) in enumerate(known):
            known_as = content if content in record.files else _saved_again(images[index], record)
            image = _without(images[index], _file_area(images[index], record.files.get(known_as)))
            if place and place.frame in record.scenes:
                parent_area = record.files[record.scenes[place.frame]]
                image = _without(image, place.to_pixels(shapely.from_wkt(parent_area)) if parent_area else image.ground)
            place = place or own_place(image)
            if place.frame in grounds:
                image = _without(image, _same_ground(image, place, grounds[place.frame], record.landmarks[place.frame]))
            images[index] = image
    return dataset.with_images(image for image in images if image.area is None or not image.area.is_empty)


def held_out(dataset: Dataset, trained_on: Sequence[TrainedOn], split: str | None = None) -> tuple[Dataset, str]:
    """What to score, and words that say so. Only a `split` of "train" or "all" lets training images in.

    Several splits are joined by commas: "val,test".
    """
    declared = [name for name in SPLITS if dataset.declared(name).images]
    asked = list(dict.fromkeys(usual_spelling(name.strip()) for name in split.split(","))) if split else []
    if asked != ["all"] and not set(asked) <= set(declared):
        raise SkyspotError(
            f"--split {split}: the data declares no such split. Choose from {', '.join([*declared, 'all'])}, "
            "or give no --split to score all that the model did not train on."
        )
    names = asked or ["val" if "val" in declared else "all"]
    name = " and ".join(names)
    chosen = dataset if name == "all" else dataset.with_images(i for i in dataset.images if i.split in names)
    words = "all images" if name == "all" else f"the declared {name} split{'s' * (len(names) > 1)}"

    left = unseen(chosen, trained_on)
    touched = len(set(chosen.images) - set(left.images))
    if not touched:
        return chosen, words + (", none of which the model trained on" if trained_on else "")
    if {"train", "all"} & set(asked):
        log.warning(f"The model trained on {touched:,} of these images, so this score overstates how well it does.")
        return chosen, f"{words}, including {touched:,} that the model trained on"
    if not left.target_count:
        raise SkyspotError(
            f"The model trained on every labelled object of {words}, so a score would say nothing of new imagery. "
            "Give other labelled images, or give --split all to score its training data even so."
        )
    whole = len(chosen.images) - touched
    counts = f"images: {whole:,} whole, {len(left.images) - whole:,} in part, of {len(chosen.images):,}"
    subject = "all" if name == "all" else f"that part of {words}"
    return left, f"{subject} that the model did not train on ({counts})"


def _pixels_used(images: Sequence[LabelledImage]) -> str:
    area = shapely.union_all([image.ground for image in images]) if images[0].area is not None else None
    whole = area is None or area.area >= images[0].width * images[0].height
    return WHOLE if whole else shapely.to_wkt(area, 3)


def _saved_again(image: LabelledImage, record: TrainedOn) -> str:
    """The fingerprint of the training image that has this one's stem, and objects in the same places; or blank."""
    content = record.scenes.get(own_place(image).frame, "")
    marks = np.reshape(record.marks.get(content, ()), (-1, 1, 2))
    matched = (np.abs(marks - image.objects.centers).max(axis=2) <= 1).any(axis=1)
    return content if 2 * matched.sum() > len(marks) else ""


def _file_area(image: LabelledImage, wkt: str | None) -> shapely.Geometry | None:
    return None if wkt is None else image.ground if wkt == WHOLE else shapely.make_valid(shapely.from_wkt(wkt))


def _without(image: LabelledImage, seen: shapely.Geometry | None) -> LabelledImage:
    if seen is None or _is_sliver(seen & image.ground):
        return image
    left = (image.ground - seen).buffer(-0.05, join_style="mitre").buffer(0.05, join_style="mitre")
    return image.within(shapely.Polygon() if _is_sliver(left) else left)


def _is_sliver(area: shapely.Geometry) -> bool:
    """Whether an area is no more than what rounding leaves along an edge."""
    return bool(area.buffer(-0.25).is_empty)


def _same_ground(
    image: LabelledImage, place: Place, ground: shapely.Geometry, landmarks: Sequence[tuple[float, float]]
) -> shapely.Geometry | None:
    """The image's pixels on ground that was trained on, unless the objects there are others, as on another day."""
    footprint = place.to_frame(image.ground)
    shapely.prepare(ground)
    if not ground.intersects(footprint) or not (shared := footprint & ground).area:
        return None
    points = np.reshape(landmarks, (-1, 2))
    points = place.inward(points[shapely.contains_xy(shared, points)])
    found, _ = shapely.STRtree(shapely.box(*image.objects.boxes.T)).query(shapely.points(points), "intersects")
    if len(np.unique(found)) < len(points) / 2:
        log.info(f"{image.name} shows ground that the model trained on, but with other objects, so it is scored.")
        return None
    return place.to_pixels(shared)
