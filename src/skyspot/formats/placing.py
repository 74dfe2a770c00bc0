"""Putting shapes from a map layer on the scenes beneath them."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import shapely
from pyproj import CRS
from pyproj.exceptions import ProjError

from skyspot.errors import SkyspotError
from skyspot.formats.columns import Attributes, Table
from skyspot.formats.layers.ground import LON_LAT, beyond_degrees, crs_of, in_degrees, place_area, reproject_points
from skyspot.formats.sheet import Sheet
from skyspot.formats.tiling import WHOLE_SHARE
from skyspot.geometry import Flag
from skyspot.imagery import SceneHeader

log = logging.getLogger(__name__)

NO_SHAPE = np.array(None)
IMAGERY_CRS = "imagery"


class Overlay:
    """A layer's shapes over some scenes. Works out whether the shapes are on the map or in pixels."""

    def __init__(self, path: Path, shapes: np.ndarray, crs: str | None, headers: Iterable[SceneHeader]) -> None:
        self._path, self._shapes, self._headers = path, shapes, list(headers)
        self._trees: dict[str | None, shapely.STRtree] = {}
        placed = [header for header in self._headers if header.georeference]
        self._crs = None if crs and _cannot_be_degrees(shapes, crs, bool(placed)) else crs
        if self._crs and not placed:
            raise SkyspotError(
                f"{path} is in map coordinates, but {self._headers[0].name} has no georeferencing. "
                "Give the georeferenced image, with any world file beside it."
            )
        guess = None if self._crs else guess_crs(shapes, placed)
        self._in_pixels = not (self._crs or guess)
        self._crs = LON_LAT if guess == LON_LAT else self._crs
        if guess:
            frame = "longitude and latitude" if guess == LON_LAT else "that of the imagery"
            log.warning(f"{path} does not state its CRS, so it is taken to be in {frame}.")
        elif self._in_pixels:
            if np.nanmedian(shapely.bounds(shapes)[:, 1]) < 0:  # QGIS draws a plain image below the x axis
                self._shapes = shapely.transform(shapes, lambda points: points * (1, -1))
            if any(len(self.rows_over(header)) for header in placed):
                log.warning(f"{path} does not state its CRS and misses the imagery, so it is taken to be in pixels.")

    def rows_over(self, header: SceneHeader) -> np.ndarray:
        """The shapes that touch a scene."""
        if header.georeference is None and not self._in_pixels:
            return np.zeros(0, int)
        return np.sort(self._tree(header).query(self._footprint(header), "intersects"))

    def to_pixels(self, header: SceneHeader, rows: np.ndarray) -> np.ndarray:
        shapes = self._tree(header).geometries[rows]
        if self._in_pixels:
            return shapes
        if header.georeference is None:
            raise SkyspotError(f"{self._path} has map labels for {header.name}, which is not georeferenced. Place it.")
        return shapely.transform(shapes, header.georeference.to_pixels)

    def missed(self) -> SkyspotError:
        """The refusal of a layer that lies on none of its scenes, with both extents."""
        header = max(self._headers, key=lambda header: header.georeference is not None)
        self._in_pixels, self._trees = header.georeference is None, {}
        frame = header.georeference.crs.to_string()[:60] if header.georeference else "pixels"
        spans = [
            "x {0:.10g} to {2:.10g}, y {1:.10g} to {3:.10g}".format(*shapely.total_bounds(shapes))
            for shapes in (self._tree(header).geometries, self._footprint(header))
        ]
        return SkyspotError(
            f"{self._path} lies outside the imagery. In {frame}, its extent is {spans[0]}; that of {header.name} is "
            f"{spans[1]}. Check that they belong together, and that each has the right CRS."
        )

    def _footprint(self, header: SceneHeader) -> shapely.Geometry:
        return shapely.box(0, 0, header.width, header.height) if self._in_pixels else _footprint(header)

    def _tree(self, header: SceneHeader) -> shapely.STRtree:
        """An index of the shapes in the scene's CRS."""
        target = header.georeference.crs.to_wkt() if self._crs and header.georeference else None
        if target not in self._trees:
            shapes = self._reprojected(self._crs, target) if self._crs and target else self._shapes
            self._trees[target] = shapely.STRtree(only_finite(shapes))
        return self._trees[target]

    def _reprojected(self, source: str, target: str) -> np.ndarray:
        try:
            return shapely.transform(self._shapes, lambda points: reproject_points(points, source, target))
        except ProjError:
            raise SkyspotError(
                f"{self._path} is in '{CRS(source).name}', which cannot be tied to the imagery's "
                f"'{CRS(target).name}'. Check that each states the right CRS."
            ) from None


def add_shapes(
    sheet: Sheet, table: Table, attributes: Attributes, shapes: np.ndarray, crs: str | None, split: str | None
) -> None:
    """Enter each shape as a label of the scene that its row names, or else of the scenes beneath it."""
    shapes = only_finite(shapes)
    blank = shapely.is_missing(shapes)
    sheet.note("Features with no usable shape, left out", (table.places[row] for row in blank.nonzero()[0]))
    owners = sheet.names.match(filter(None, attributes.images), table.path)
    tied, loose = defaultdict(list), np.zeros(len(shapes), bool)
    for row in (~blank).nonzero()[0]:
        if not (image := attributes.images[row]):
            loose[row] = True
        elif image in owners:
            tied[owners[image]].append(row)
        else:
            sheet.reject_absent(table.places[row], image)
    headers = {index: sheet.header(index) for index in (range(len(sheet.files)) if loose.any() else tied)}
    if not headers:
        return

    overlay = Overlay(table.path, shapely.convex_hull(shapes), crs, headers.values())
    claims = _claims(sheet, table, overlay, headers, loose) if loose.any() else {}
    placed = np.zeros(len(shapes), bool)
    for index, header in headers.items():
        rows = np.union1d(tied.get(index, []), claims.get(index, [])).astype(int)
        outlines, cut = _on_scene(overlay.to_pixels(header, rows), header, clip=not sheet.scored)
        shown = ~shapely.is_missing(outlines)
        placed[rows[shown]] = True
        if not shown.any() or not sheet.open(index, split):
            continue
        sheet.perhaps_partial.add(index)
        sheet.note(
            "Labels mostly beyond their scene's edge, not learnt or scored", (table.places[r] for r in rows[cut])
        )
        for row, points, is_cut in zip(rows[shown], _vertices(outlines[shown]), cut[shown], strict=True):
            sheet.add(index, table.places[row], attributes.label, row, points, Flag.CUT if is_cut else 0)
    if not placed.any():
        raise overlay.missed()
    wanted = loose.copy()
    wanted[[row for rows in tied.values() for row in rows]] = True
    for reason, noted in (
        ("Labels outside the imagery, left out", wanted & ~placed),
        ("Labels of several parts, each taken as one object", placed & (shapely.get_num_geometries(shapes) > 1)),
    ):
        sheet.note(reason, (table.places[row] for row in noted.nonzero()[0]))


def only_finite(shapes: np.ndarray) -> np.ndarray:
    """The shapes, with None for any that is empty or has a coordinate that is not finite."""
    points, rows = shapely.get_coordinates(shapes, return_index=True)
    usable = np.zeros(len(shapes), bool)
    usable[rows] = True
    usable[rows[~np.isfinite(points).all(axis=1)]] = False
    return np.where(usable, shapes, NO_SHAPE)


def guess_crs(shapes: np.ndarray, headers: Sequence[SceneHeader]) -> str | None:
    """For shapes that state no CRS: `IMAGERY_CRS` or `LON_LAT`, whichever puts some of them on a scene."""
    tree = shapely.STRtree(only_finite(shapes))
    may_be_degrees = not beyond_degrees(shapes).any()
    for header in headers:
        if header.georeference is None or (header.georeference.crs.is_geographic and not may_be_degrees):
            continue
        if len(tree.query(_footprint(header), "intersects")):
            return IMAGERY_CRS
    on_earth = (header for header in headers if may_be_degrees and crs_of(header))
    footprints = (place_area(shapely.box(0, 0, header.width, header.height), header, LON_LAT) for header in on_earth)
    return LON_LAT if any(len(tree.query(footprint, "intersects")) for footprint in footprints) else None


def _footprint(header: SceneHeader) -> shapely.Geometry:
    """A scene's outline in its own CRS, or in pixels if it has none."""
    outline = shapely.box(0, 0, header.width, header.height)
    if header.georeference is None:
        return outline
    return shapely.transform(outline.segmentize(outline.length / 32), header.georeference.to_map)


def _cannot_be_degrees(shapes: np.ndarray, crs: str, imagery_placed: bool) -> bool:
    """GeoJSON that states no CRS reads as longitude and latitude, whatever is in it."""
    if not in_degrees(crs):
        return False
    bounds = shapely.bounds(shapes)
    return bool(beyond_degrees(shapes).any() or (not imagery_placed and np.nanmedian(bounds[:, 2] - bounds[:, 0]) > 1))


def _claims(
    sheet: Sheet, table: Table, overlay: Overlay, headers: Mapping[int, SceneHeader], loose: np.ndarray
) -> dict[int, np.ndarray]:
    """The rows over each scene, among those that name none. One may straddle two scenes, but not lie in both."""
    claims, homes = {}, np.full(len(loose), -1)
    for index, header in headers.items():
        rows = overlay.rows_over(header)
        claims[index] = rows = rows[loose[rows]]
        if sheet.options.static_objects or not len(rows):
            continue
        centers = shapely.centroid(overlay.to_pixels(header, rows))
        inside = rows[shapely.contains(shapely.box(0, 0, header.width, header.height), centers)]
        if len(shared := inside[homes[inside] >= 0]):
            other = headers[homes[shared[0]]]
            raise SkyspotError(
                f"{table.places[shared[0]]} lies under several scenes, {other.name} and {header.name}, "
                "and its object may be in only one. Tie each label to its scene with an `image` column (or "
                "--image-column), or give --static-objects if the objects do not move."
            )
        homes[inside] = index
    return claims


def _on_scene(shapes: np.ndarray, header: SceneHeader, clip: bool) -> tuple[np.ndarray, np.ndarray]:
    """Convex shapes in scene pixels, with None for those off the scene, and which of them are mostly off it."""
    scene = shapely.box(0, 0, header.width, header.height)
    shapes = np.where(shapely.intersects(scene, shapes), shapes, NO_SHAPE)
    cut = np.zeros(len(shapes), bool)
    if clip:
        crossing = (shapely.area(shapes) > 0) & ~shapely.covers(scene.buffer(0.01), shapes)
        visible = shapely.intersection(shapes[crossing], scene)
        shares = shapely.area(visible) / shapely.area(shapes[crossing])
        shapes[crossing] = np.where(shares > 1e-6, visible, NO_SHAPE)
        cut[crossing] = (shares > 1e-6) & (shares <= WHOLE_SHARE)
    return shapes, cut


def _vertices(shapes: np.ndarray) -> list[list[float]]:
    """The `Label.points` of convex shapes: a ring less its last point; a line as its box."""
    rings = shapely.get_dimensions(shapes) == 2
    lines = shapely.get_dimensions(shapes) == 1
    flat = shapely.get_coordinates(shapely.orient_polygons(shapes)).ravel().tolist()
    ends = 2 * shapely.get_num_coordinates(shapes).cumsum()
    points = [flat[start:end] for start, end in zip([0, *ends[:-1]], ends - 2 * rings, strict=True)]
    for row in lines.nonzero()[0]:
        points[row] = list(shapes[row].bounds)
    return points
