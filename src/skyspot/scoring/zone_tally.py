"""Count objects by zone and class, over the ground that was really scanned."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from skyspot.formats.layers.ground import area_km2
from skyspot.formats.layers.survey import Survey
from skyspot.formats.layers.zones import Zone

log = logging.getLogger(__name__)

ALL = "(all)"
OUTSIDE = "(outside all zones)"
NO_LOCATION = "(no location)"
SLIVER = 1e-5  # a share of an area that can come from reprojection alone


@dataclass(frozen=True)
class Count:
    """The objects of one class in one zone. None stands for "not known", never for zero.

    Attributes:
        image: The scene, where scenes are counted apart.
        count: None if none of the zone was scanned.
        scanned_km2: The valid ground scanned within the zone.
        coverage: The share of the zone that was scanned.
        per_km2: `count` over `scanned_km2`.
    """

    image: str | None
    zone: str
    class_name: str
    count: int | None
    scanned_km2: float | None = None
    coverage: float | None = None
    per_km2: float | None = None


class Tally:
    """Counts any selection of a survey's objects. The zones are in the survey's CRS."""

    def __init__(self, survey: Survey, zones: Sequence[Zone]) -> None:
        self._survey, self._zones = survey, zones
        self._tree = shapely.STRtree([zone.area for zone in zones])
        self._zone_km2 = [self._km2(zone.area) for zone in zones]
        self._objects, self._places = self._locate()

    def rows(self, chosen: np.ndarray, visits: Sequence[shapely.Geometry] | None, image: str | None) -> Iterator[Count]:
        """Count the objects in the mask `chosen`.

        Args:
            visits: The ground that they were looked for in, or None if that is unknown. Where these overlap, the
                ground counts once for each.
            image: The scene that these rows are for. Zones that it has nothing to do with are then left out.
        """
        classes, kept = self._survey.classes, chosen[self._objects]
        table = np.zeros((len(self._zones) + 2, len(classes)), int)
        np.add.at(table, (self._places[kept], self._survey.labels[self._objects[kept]]), 1)
        *inside, outside, unplaced = table.tolist()
        ground = shapely.STRtree(visits or [])
        near = set(self._tree.query(ground.geometries)[1].tolist())

        for index, (zone, counts) in enumerate(zip(self._zones, inside, strict=True)):
            km2 = coverage = None
            if visits is not None:
                km2, coverage = self._scanned(index, ground) if index in near else (0.0, 0.0)
            if image is None or km2 or any(counts):
                yield from self._zone_rows(image, zone.name, _known(counts, km2), km2, coverage)
        km2 = None if visits is None else sum(map(self._km2_outside, visits))
        if self._zones:
            yield from self._zone_rows(image, OUTSIDE, outside, km2, None)
        else:
            yield from self._zone_rows(image, ALL, _known(outside, km2), km2, None)
        if any(unplaced):
            yield from self._zone_rows(image, NO_LOCATION, unplaced, None, None)

    def _locate(self) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of an object and a place: a zone's index, then one for outside them all, then one for nowhere."""
        centers = self._survey.centers
        if not self._zones:
            return np.arange(len(centers)), np.zeros(len(centers), int)
        points, areas = shapely.STRtree(centers), self._tree.geometries
        zones, objects = points.query(areas, "contains")
        if shared := np.count_nonzero(np.bincount(objects) > 1):
            log.warning(f"Zones overlap, and {shared:,} objects count in more than one, so the rows do not add up.")
        rest = np.setdiff1d(np.arange(len(centers)), objects)
        places = np.where(shapely.is_missing(centers[rest]), len(areas) + 1, len(areas))
        if unplaced := np.count_nonzero(places > len(areas)):
            log.warning(f"Objects with no geometry, or none that could be read, are under {NO_LOCATION}: {unplaced:,}.")
        bordering, on_border = shapely.STRtree(centers[rest]).query(areas, "intersects")
        np.minimum.at(places, on_border, bordering)  # a centre on a border counts once, in the first zone
        return np.concatenate([objects, rest]), np.concatenate([zones, places])

    def _scanned(self, index: int, ground: shapely.STRtree) -> tuple[float, float]:
        """The area scanned within a zone, and the share of the zone that it covers."""
        area = self._zones[index].area
        visits = ground.geometries[ground.query(area)]
        parts = shapely.intersection(visits, area)
        parts = parts[shapely.area(parts) > SLIVER * np.minimum(shapely.area(visits), area.area)]
        covered = self._km2(shapely.union_all(parts))
        return covered if len(parts) < 2 else sum(map(self._km2, parts)), min(1.0, covered / self._zone_km2[index])

    def _km2_outside(self, visit: shapely.Geometry) -> float:
        rest = visit - shapely.union_all(self._tree.geometries[self._tree.query(visit)])
        return self._km2(rest) if rest.area > SLIVER * visit.area else 0.0

    def _km2(self, area: shapely.Geometry) -> float:
        assert self._survey.crs
        return area_km2(area, self._survey.crs)

    def _zone_rows(
        self, image: str | None, zone: str, counts: Sequence[int | None], km2: float | None, coverage: float | None
    ) -> Iterator[Count]:
        for name, count in zip(self._survey.classes, counts, strict=True):
            yield Count(image, zone, name, count, km2, coverage, count / km2 if km2 and count is not None else None)


def _known(counts: Sequence[int], scanned_km2: float | None) -> list[int | None]:
    """On ground never scanned, an object drawn by hand is still there, but a zero would say nothing."""
    return [(count or None) if scanned_km2 == 0 else count for count in counts]
