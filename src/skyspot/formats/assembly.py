"""From a filled-in sheet to a data set: every format's labels get the same checks here, as arrays."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.areas import confine
from skyspot.formats.classes import choose_classes, written_names
from skyspot.formats.dataset import NOT_KEPT, Dataset, LabelledImage
from skyspot.formats.sheet import Label, Sheet
from skyspot.geometry import NO_CLASS, Detections, Flag, box_areas, boxes_around, clip_boxes
from skyspot.geometry.detections import by_image
from skyspot.geometry.polygons import crosses_itself, polygon_areas

log = logging.getLogger(__name__)

# Labels are plainly rotated when this share of them fill less than this much of their upright boxes.
ROTATED_SHARE, ROTATED_FILL = 0.25, 0.7


def assemble(sheet: Sheet, label_format: str, keep_corners: bool) -> Dataset:
    names = written_names(sheet)
    owners = np.array(sheet.owners, int)
    objects, points = to_objects(sheet)
    if sheet.options.oriented and objects.corners is None and len(objects):
        log.warning("Oriented boxes were asked for, but every label is upright.")
    rotated = _plainly_rotated(objects)
    if sheet.options.oriented:
        objects = objects.replace(boxes=boxes_around(objects.outlines), corners=objects.outlines, areas=objects.areas)
    elif not keep_corners:
        objects = objects.replace(corners=None)

    ordinary = {name for name, label in zip(names, sheet.labels, strict=True) if not label.flags & Flag.IGNORE_REGION}
    choice = choose_classes(sheet, names, regions=set(names) - ordinary)
    labels = np.array([choice.labels[name] for name in names], int)
    flags = objects.flags | np.where(labels == NO_CLASS, Flag.IGNORE_REGION, 0)
    labels[flags & Flag.IGNORE_REGION > 0] = NO_CLASS
    objects = objects.replace(labels=labels, flags=flags, scores=None)

    _note(sheet, "Labels of classes that were not kept, left out", (labels == NOT_KEPT) & np.array(names, bool))
    kept = (labels != NOT_KEPT) & _check_places(sheet, objects, owners)
    if sheet.options.aoi is None:
        confine(sheet, by_image(objects, owners, sorted(sheet.perhaps_partial)))
    parts = by_image(objects[kept], owners[kept], sorted(sheet.images))
    images = [_on_its_ground(sheet, replace(sheet.images[index], objects=part)) for index, part in parts.items()]
    counts = Counter(filter(None, names))
    return Dataset(
        choice.classes,
        tuple(image for image in images if image.area is None or not image.area.is_empty),
        label_format,
        points=bool(points.any() and points[kept & (labels != NO_CLASS)].all()),
        rotated=rotated,
        written={name: counts[name] for name in choice.labels if counts[name]},
        aliases={name: label for name, label in choice.labels.items() if label >= 0},
        image_ids=sheet.image_ids,
        class_ids=sheet.class_ids,
    )


def to_objects(sheet: Sheet) -> tuple[Detections, np.ndarray]:
    """The sheet's labels without their classes, and which of them were points. Any polygon gives them all corners."""
    labels = sheet.labels
    counts = np.array([len(label.points) for label in labels], int)

    def points_of(rows: np.ndarray, *shape: int) -> np.ndarray:
        return np.array([labels[row].points for row in rows.nonzero()[0]], float).reshape(-1, *shape)

    boxes = np.zeros((len(labels), 4))
    boxes[counts == 4] = points_of(counts == 4, 4)
    if (points := counts == 2).any():
        centers, reach = points_of(points, 2), _point_sizes_px(sheet, points.nonzero()[0]) / 2
        boxes[points] = np.hstack([centers - reach, centers + reach])
    corners = None
    if (counts > 4).any():
        corners = Detections(boxes).outlines
        corners[counts == 8] = points_of(counts == 8, 4, 2)
        boxes = boxes_around(corners)
        if (others := (counts > 4) & (counts != 8)).any():
            boxes[others], corners[others] = _rectangles_around([labels[row] for row in others.nonzero()[0]])
    areas = np.array([label.area for label in labels], float)
    objects = Detections(
        boxes,
        [label.score for label in labels],
        corners=corners,
        flags=[label.flags for label in labels],
        areas=np.where(areas > 0, areas, box_areas(boxes)),
    )
    return objects, points


def _on_its_ground(sheet: Sheet, image: LabelledImage) -> LabelledImage:
    if image.area is None:
        return image
    inside = image.within(image.area)
    sheet.note("Labels outside the labelled area, left out", [image.name] * (image.target_count - inside.target_count))
    return inside


def _rectangles_around(polygons: Sequence[Label]) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 4) upright boxes and the (N, 4, 2) corners of the smallest rectangles around polygons."""
    vertices = np.concatenate([label.points for label in polygons]).reshape(-1, 2)
    owners = np.arange(len(polygons)).repeat([len(label.points) // 2 for label in polygons])
    shapes = shapely.linestrings(vertices, indices=owners)
    boxes, rectangles = shapely.bounds(shapes), shapely.oriented_envelope(shapes)
    corners = Detections(boxes).outlines
    solid = shapely.get_num_coordinates(rectangles) == 5  # vertices in a row give a line instead
    corners[solid] = shapely.get_coordinates(shapely.orient_polygons(rectangles[solid])).reshape(-1, 5, 2)[:, :4]
    return boxes, corners


def _point_sizes_px(sheet: Sheet, rows: np.ndarray) -> np.ndarray:
    """(N, 2) width and height of the boxes around the points in `rows`."""
    size = sheet.options.point_size
    if size is None:
        raise SkyspotError(
            f"{sheet.places[rows[0]]}: this label is a point. "
            "Give the objects' size across with --point-size, such as 15px or 2.5m."
        )
    match = re.fullmatch(r"(\d{1,6}(?:\.\d*)?|\.\d+) ?(px|m)", str(size).strip().lower())
    if not match or not float(match[1]):
        raise SkyspotError(f"--point-size {size}: give a size above zero and its unit, such as 15px or 2.5m.")
    if match[2] == "px":
        return np.full((len(rows), 2), float(match[1]))
    pixel_sizes = [sheet.header(sheet.owners[row]).pixel_size_m for row in rows]
    if None in pixel_sizes:
        path = sheet.files[sheet.owners[rows[pixel_sizes.index(None)]]].path
        raise SkyspotError(f"{path} does not state its pixel size. Give --gsd, or give --point-size in px.")
    return float(match[1]) / np.array(pixel_sizes)


def _plainly_rotated(objects: Detections) -> bool:
    if objects.corners is None:
        return False
    return bool(np.mean(polygon_areas(objects.corners) < ROTATED_FILL * box_areas(objects.boxes)) > ROTATED_SHARE)


def _check_places(sheet: Sheet, objects: Detections, owners: np.ndarray) -> np.ndarray:
    """Count the labels that are empty, off their image or repeated, and return which to keep."""
    if not len(objects):
        return np.zeros(0, bool)
    sizes = np.zeros((len(sheet.files), 2))
    sizes[list(sheet.images)] = [(image.width, image.height) for image in sheet.images.values()]
    boxes = objects.boxes
    shown = np.minimum(clip_boxes(boxes, (0, 0, np.inf, np.inf)), np.tile(sizes[owners], 2))
    empty = (box_areas(boxes) if objects.corners is None else polygon_areas(objects.corners)) <= 0
    outside = ~empty & (box_areas(shown) <= 0)
    if boxes.max() <= 1 and not (empty | outside).all():
        raise SkyspotError(
            f"{sheet.places[0]}: every coordinate is 1 or less, so these look like fractions of the image. "
            "This format is in pixels: multiply them by the image's width and height."
        )
    if objects.sizes.max() < 1 and not (empty | outside).all():
        raise SkyspotError(
            f"{sheet.places[0]}: every label is less than a pixel across, as if degrees had been read as pixels. "
            "Give map coordinates as a map layer, and check that the labels belong to these images."
        )
    if outside.all():
        image = sheet.images[owners[0]]
        raise SkyspotError(
            f"{sheet.places[0]}: every label lies outside its image. This one starts at ({boxes[0, 0]:g}, "
            f"{boxes[0, 1]:g}), and {image.name} is {image.width} x {image.height} px. "
            "Check that the labels are in pixels, and belong to these images."
        )
    kept = ~empty & ~outside
    repeated = kept.copy()
    rows = np.ascontiguousarray(np.column_stack([owners, objects.labels, objects.outlines.reshape(-1, 8)]))
    repeated[np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True)[1]] = False
    _note(sheet, "Labels with no area, left out", empty)
    if objects.corners is not None:
        _note(
            sheet, "Labels whose corners are out of order, so that their edges cross", crosses_itself(objects.corners)
        )
    _note(sheet, "Labels outside their image, left out", outside)
    _note(sheet, "Labels that reach past their image's edge, kept", kept & (np.abs(shown - boxes) > 0.5).any(axis=1))
    _note(sheet, "Labels that repeat another exactly, kept", repeated)
    return kept


def _note(sheet: Sheet, reason: str, rows: np.ndarray) -> None:
    sheet.note(reason, (sheet.places[row] for row in rows.nonzero()[0]))
