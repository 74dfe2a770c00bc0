"""Count a survey's objects, never twice unasked where its scenes overlap."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.layers.survey import Survey, rows_by_image
from skyspot.formats.layers.zones import Zone
from skyspot.scoring.zone_tally import ALL, SLIVER, Count, Tally

log = logging.getLogger(__name__)

Total = Literal["same-objects", "different-dates"]
NO_SCENE = "(no scene)"
FAILED = "(not read)"
EARLIER_SCENE_ADVANTAGE = 1.01  # where two scenes share an edge, rounding must not decide between them


def count_objects(
    survey: Survey, zones: Sequence[Zone] = (), *, total: Total | None = None, by_scene: bool = False
) -> list[Count]:
    """A row for each zone and class; for each scene too if `by_scene`, or if scenes overlap and there is no `total`."""
    if total not in (None, *get_args(Total)):
        raise SkyspotError(f"--total {total}: say {' or '.join(get_args(Total))}.")
    if total and by_scene:
        raise SkyspotError("--total adds scenes up, and --by-scene keeps them apart. Give only one of the two.")
    tally, pairs = Tally(survey, zones), overlapping_scenes(survey.extents)
    if pairs and not total and not by_scene:
        more = f", among {len(pairs):,} pairs that do" if len(pairs) > 1 else ""
        log.warning(
            f"{pairs[0][0]} and {pairs[0][1]} overlap on the ground{more}, so scenes are counted apart. For a total, "
            "give --total same-objects to count shared ground once, or --total different-dates to add the scenes up."
        )
    if by_scene or (pairs and not total):
        return _by_scene(survey, zones, tally)

    chosen = np.ones(len(survey.labels), bool)
    visits = None if survey.scanned is None else list(survey.scanned.values())
    if survey.crs is None and len(set(survey.images)) > 1:
        log.info("The images have no place on a map, so any overlap counts twice. --by-scene counts them apart.")
    if pairs and total == "different-dates" and "" in (survey.scanned or {}):
        visits = None  # the user's area does not say how often each part of it was seen
    if pairs and total == "same-objects":
        chosen = _in_best_view(survey, pairs)
        visits = visits and [shapely.union_all(visits)]
        log.info(f"Shared ground is counted from one scene only, which leaves out {np.sum(~chosen):,} other sightings.")
    return list(tally.rows(chosen, visits, None))


def overlapping_scenes(extents: Mapping[str, shapely.Geometry]) -> list[tuple[str, str]]:
    """Pairs of scenes that share ground, the earlier first."""
    names, tree = list(extents), shapely.STRtree(list(extents.values()))
    first, second = tree.query(tree.geometries, "intersects")
    first, second = first[first < second], second[first < second]
    a, b = tree.geometries[first], tree.geometries[second]
    real = shapely.area(shapely.intersection(a, b)) > SLIVER * np.minimum(shapely.area(a), shapely.area(b))
    return [(names[i], names[j]) for i, j in zip(first[real], second[real], strict=True)]


def _in_best_view(survey: Survey, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
    """A mask that gives each place to the scene in which it lies furthest from the edge.

    The seam then runs along the middle of an overlap, where both scenes show objects whole. Unlike matching objects
    between scenes, this holds when the scenes are a few metres out of register.
    """
    chosen, members = np.ones(len(survey.labels), bool), rows_by_image(survey.images)
    edges = {name: area.boundary for name, area in survey.extents.items()}
    shapely.prepare([*edges.values(), *survey.extents.values()])
    for earlier, later in pairs:
        for own, other in ((earlier, later), (later, earlier)):
            rows = np.array(members.get(own, []), int)
            rows = rows[shapely.contains(survey.extents[other], survey.centers[rows])]
            depth, later_depth = (shapely.distance(edges[name], survey.centers[rows]) for name in (earlier, later))
            chosen[rows] &= (depth * EARLIER_SCENE_ADVANTAGE >= later_depth) == (own == earlier)
    return chosen


def _by_scene(survey: Survey, zones: Sequence[Zone], tally: Tally) -> list[Count]:
    images, scanned = survey.images.copy(), survey.scanned or {}
    # An object drawn by hand names no scene. It belongs to the one that covers it, if only one does.
    (loose,) = np.nonzero(images == "")
    images[loose] = NO_SCENE
    objects, scenes = shapely.STRtree(list(survey.extents.values())).query(survey.centers[loose], "intersects")
    alone = np.bincount(objects)[objects] == 1
    images[loose[objects[alone]]] = np.array(list(survey.extents), object)[scenes[alone]]

    members = rows_by_image(images)
    rows: list[Count] = []
    for name in dict.fromkeys([*survey.scenes, *members]):
        chosen = np.zeros(len(images), bool)
        chosen[members.get(name, [])] = True
        rows += tally.rows(chosen, [scanned[name]] if name in scanned else None, name)
    listed = {row.zone for row in rows}
    if unlisted := ({zone.name for zone in zones} or {ALL}) - listed:
        visits = None if survey.scanned is None else list(scanned.values())
        everywhere = tally.rows(np.zeros(len(images), bool), visits, None)
        rows += [row for row in everywhere if row.zone in unlisted]
    return rows + [Count(name, FAILED, class_name, None) for name in survey.failed for class_name in survey.classes]
