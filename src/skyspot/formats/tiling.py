"""Cutting labelled scenes into tiles, by the rules of DOTA's kit."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import shapely

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.geometry import NO_CLASS, Detections, Flag, box_areas, clip_boxes, intersections
from skyspot.imagery import Window, tile_grid

WHOLE_SHARE = 0.7
"""A label counts as an object while more than this share of it is in view. With less, it is flagged as cut."""


def tile_dataset(dataset: Dataset, tile_px: int, overlap_px: int) -> Dataset:
    """Each tile as an image of its own, still in scene pixels, whose `area` is the tile. Split before tiling."""
    return dataset.with_images(tile for image in dataset.images for _, tile in tiles_of(image, tile_px, overlap_px))


def tiles_of(image: LabelledImage, tile_px: int, overlap_px: int) -> Iterator[tuple[Window, LabelledImage]]:
    """The tiles that show labelled ground, named `scene__1__left___top`."""
    name, ground = PurePosixPath(image.name), image.ground
    for row in tile_grid(image.width, image.height, tile_px, overlap_px).rows():
        _, top, _, bottom = row[0].bounds
        in_row = image.objects[(image.objects.boxes[:, 3] > top) & (image.objects.boxes[:, 1] < bottom)]
        for window in row:
            area = shapely.box(*window.bounds) & ground
            if area.area >= 1:
                tile_name = name.with_stem(f"{name.stem}__1__{window.x}___{window.y}")
                yield window, replace(image, name=str(tile_name), area=area, objects=cut_to(in_row, window.bounds))


def cut_to(objects: Detections, bounds: tuple[float, float, float, float]) -> Detections:
    """The objects that show within `bounds`, clipped to them, and flagged if most of them does not."""
    objects = objects[intersections(objects.boxes, np.array(bounds)) > 0]
    boxes = clip_boxes(objects.boxes, bounds)
    shares = box_areas(boxes) / box_areas(objects.boxes)
    corners = None if objects.corners is None else objects.corners.copy()
    if corners is not None:
        for row in (shares < 1).nonzero()[0]:
            whole = shapely.MultiPoint(corners[row]).convex_hull
            visible = whole & shapely.box(*bounds)
            shares[row] = visible.area and visible.area / whole.area
            if shares[row]:
                boxes[row], corners[row] = clip_boxes(boxes[row], visible.bounds), _four_corners(visible, bounds)
    cut = (shares <= WHOLE_SHARE) & (objects.labels != NO_CLASS)
    areas = np.where(shares < 1, box_areas(boxes), objects.areas)
    flags = objects.flags | np.where(cut, Flag.CUT, 0)
    return objects.replace(boxes=boxes, corners=corners, flags=flags, areas=areas)[shares > 0]


def _four_corners(polygon: shapely.Polygon, bounds: tuple[float, float, float, float]) -> np.ndarray:
    """(4, 2) corners for a clipped quadrilateral, which has from three to eight, clockwise in the image."""
    points = shapely.get_coordinates(shapely.orient_polygons(polygon))[:-1]
    while len(points) > 4:  # as the kit does: the two ends of the shortest side become its middle
        first = int(np.hypot(*(np.roll(points, -1, axis=0) - points).T).argmin())
        second = (first + 1) % len(points)
        points[first] = (points[first] + points[second]) / 2
        points = np.delete(points, second, axis=0)
    return points[np.minimum(np.arange(4), len(points) - 1)].clip(bounds[:2], bounds[2:])
