"""Splitting by ground area, for a single scene or for scenes that overlap."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import shapely

from skyspot.formats.dataset import LabelledImage
from skyspot.formats.kinship import Place
from skyspot.geometry import NO_CLASS, Detections, boxes_around

CROSSING_COST = 2  # a cut through one object is as bad as two objects too many on one side


def cut_ground(
    images: Sequence[LabelledImage], places: Sequence[Place], fractions: np.ndarray
) -> list[list[list[LabelledImage]]]:
    """Four ways to cut the ground into strips, one for each part: across and down, from either end.

    Each way has a list of images for each part, and their areas do not overlap. A strip's edge goes round any object
    in its way, so that none is cut or lost.
    """
    home = places[0]

    def shared(points: np.ndarray, place: Place) -> np.ndarray:
        """Into the first image's pixels, where the cuts are made."""
        return points if place is home else home.inward(place.outward(points.reshape(-1, 2))).reshape(points.shape)

    objects = Detections.concatenate(
        [
            image.objects.replace(boxes=boxes_around(shared(image.objects.outlines, place)), corners=None)
            for image, place in zip(images, places, strict=True)
        ]
    )
    objects = objects[objects.labels != NO_CLASS]
    grounds = [
        image.ground if place is home else home.to_pixels(place.to_frame(image.ground))
        for image, place in zip(images, places, strict=True)
    ]
    bounds = shapely.total_bounds(grounds) + np.array([-1, -1, 1, 1])

    ways = []
    for axis, step in ((0, 1), (1, 1), (0, -1), (1, -1)):
        regions = _strips(objects, bounds, axis, fractions[::step])[::step]
        parts: list[list[LabelledImage]] = [[] for _ in regions]
        for part, region in zip(parts, regions, strict=True):
            for image, place, ground in zip(images, places, grounds, strict=True):
                if region.covers(ground):
                    part.append(image)
                elif not (piece := region & ground).buffer(-0.5).is_empty:
                    area = piece if place is home else place.to_pixels(home.to_frame(piece)) & image.ground
                    part.append(image.within(area.buffer(0)))
        ways.append(parts)
    return ways


def _strips(objects: Detections, bounds: np.ndarray, axis: int, fractions: np.ndarray) -> list[shapely.Geometry]:
    """Regions that divide `bounds` along `axis`, each with its fraction of the objects."""
    centers = objects.centers[:, axis]
    edges = [bounds[axis], *_cuts(objects, axis, fractions.cumsum()[:-1], bounds[axis::2]), bounds[axis + 2]]
    sides = np.searchsorted(edges[1:-1], centers, side="right")
    whole_px = np.hstack([np.floor(objects.boxes[:, :2]), np.ceil(objects.boxes[:, 2:])])
    crossing = ((whole_px[:, axis, None] < edges[1:-1]) & (whole_px[:, axis + 2, None] > edges[1:-1])).any(axis=1)
    boxes, sides = shapely.box(*whole_px[crossing].T), sides[crossing]

    regions, taken = [], shapely.Polygon()
    for side, (start, end) in enumerate(pairwise(edges)):
        strip = bounds.copy()
        strip[axis::2] = start, end
        region = shapely.box(*strip) if start < end else shapely.Polygon()
        region = shapely.union_all([region - shapely.union_all(boxes[sides != side]), *boxes[sides == side]]) - taken
        regions.append(region & shapely.box(*bounds))
        taken |= region
    return regions


def _cuts(objects: Detections, axis: int, shares: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whole-pixel positions with about `shares` of the objects before them, in the gaps between objects if possible."""
    starts, stops = np.sort(objects.boxes[:, axis]), np.sort(objects.boxes[:, axis + 2])
    sides = np.unique([starts, stops])
    candidates = np.round((sides[:-1] + sides[1:]) / 2).clip(*ends)
    targets = np.sort(objects.centers[objects.flags == 0, axis])
    before = targets.searchsorted(candidates)
    crossed = starts.searchsorted(candidates) - stops.searchsorted(candidates, side="right")
    costs = np.abs(before - shares[:, None] * len(targets)) + CROSSING_COST * np.minimum(crossed, np.sqrt(crossed))
    costs[:, (before == 0) | (before == len(targets))] += len(targets) ** 2  # leaves one side with nothing
    cuts = candidates[costs.argmin(axis=1)]
    return np.sort(np.where(shares < 1e-9, ends[0], np.where(shares > 1 - 1e-9, ends[1], cuts)))
