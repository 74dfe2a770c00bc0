"""Any layer of objects, hand-corrected or not, read for counting: their centres, and the ground that was scanned."""

import json
import logging
import unicodedata
from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import shapely
from pyproj import CRS

from skyspot.errors import SkyspotError
from skyspot.formats.classes import ONLY_CLASS
from skyspot.formats.columns import CLASS_COLUMNS, IMAGE_COLUMNS, SCORE_COLUMNS, Table, announce_class_column
from skyspot.formats.csv_labels import CSV_SUFFIXES, GEOMETRIES, LAT_COLUMNS, LON_COLUMNS, read_table
from skyspot.formats.layers import geopackage, scenes
from skyspot.formats.layers.ground import LON_LAT, in_degrees, on_earth, reproject_area, reproject_points
from skyspot.formats.layers.zones import check_degrees
from skyspot.formats.names import plain
from skyspot.formats.text import BadLabel, listed, numbers
from skyspot.formats.vector import read_layer
from skyspot.geometry import Flag

log = logging.getLogger(__name__)

UNCLASSED = "(no class)"


@dataclass(frozen=True, eq=False)
class Survey:
    """Objects and scenes in one CRS, which is None if nothing has a place on the map.

    Attributes:
        labels: (N,) indices into `classes`.
        images: (N,) each object's scene; blank if it names none.
        centers: (N,) shapely points; None for an object with no place.
        scenes: The scenes known to have been scanned, in order.
        failed: The scenes that could not be read.
        extents: Where each scene lies, as far as is known: its footprint, or else the hull of its objects.
        scanned: The valid ground scanned in each scene, or None if that is not known. Under a blank name, the ground
            that the user says was surveyed.
    """

    crs: str | None
    classes: tuple[str, ...]
    labels: np.ndarray
    images: np.ndarray
    centers: np.ndarray
    scenes: tuple[str, ...]
    failed: tuple[str, ...]
    extents: dict[str, shapely.Geometry]
    scanned: dict[str, shapely.Geometry] | None

    def within(self, area: shapely.Geometry) -> "Survey":
        """Only what lies in `area`. If the ground scanned was not known, it is taken to be that area."""
        shapely.prepare(area)
        inside = shapely.intersects(area, self.centers)
        if not inside.all():
            log.info(f"Objects outside --aoi, left out: {np.sum(~inside):,}.")
        return replace(
            self,
            labels=self.labels[inside],
            images=self.images[inside],
            centers=self.centers[inside],
            extents={name: extent & area for name, extent in self.extents.items()},
            scanned={"": area} if self.scanned is None else {name: part & area for name, part in self.scanned.items()},
        )


def read_survey(
    path: Path,
    crs: str | None = None,
    *,
    layer: str | None = None,
    class_column: str | None = None,
    min_score: float | None = None,
) -> Survey:
    """Read a layer and its table of scenes into `crs`, which by default is the layer's own."""
    table, shapes, own_crs = _read_csv(path) if path.suffix.lower() in CSV_SUFFIXES else read_layer(path, layer)
    shapes[shapely.is_empty(shapes)] = None
    flags = table.cells(table.find(["flag"]))
    regions = np.array([cell == str(Flag.IGNORE_REGION.value) for cell in flags], bool)
    table, shapes = _without(table, shapes, regions, "ignore regions")
    if own_crs and on_earth(own_crs):
        check_degrees(table, shapes, own_crs)
    elif crs:
        raise SkyspotError(
            f"{path} has no coordinates on a map, so its objects cannot be placed in zones or areas. "
            "Count without those, or give a layer with a CRS, or a table with lon and lat."
        )
    else:
        own_crs = None
    crs = crs or own_crs
    image_column = table.find(IMAGE_COLUMNS)
    statuses, footprints, looked_for = _read_scenes(path, crs, names_scenes=image_column is not None)

    names = _class_names(table, class_column)
    classes = tuple(dict.fromkeys([*([] if class_column else looked_for), *sorted(set(names))])) or (ONLY_CLASS,)
    if alike := [name for name, count in Counter(map(plain, classes)).items() if count > 1]:
        log.warning(
            f"{path.name}: classes spelt alike are counted apart: {listed(c for c in classes if plain(c) in alike)}."
        )
    indices = {name: index for index, name in enumerate(classes)}
    labels = np.array([indices[name] for name in names], int)
    images = np.array(table.cells(image_column), object)

    centers, extents = np.full(len(shapes), None), dict(footprints or {})
    if crs and own_crs:
        centers = _centers(table, shapes, own_crs, crs)
        for name, rows in rows_by_image(images).items():
            if name and name not in extents:
                hull = shapely.convex_hull(shapely.geometrycollections(shapes[rows]))
                extents[name] = reproject_area(hull, own_crs, crs)
    kept = _sure_enough(table, min_score)
    failed = tuple(name for name, status in statuses.items() if status == "failed")
    if failed:
        log.warning(f"{path.name}: scenes that could not be read, and count as never scanned: {listed(failed)}.")
    scanned = tuple(name for name in statuses if name not in failed)
    return Survey(crs, classes, labels[kept], images[kept], centers[kept], scanned, failed, extents, footprints)


def rows_by_image(images: np.ndarray) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(images):
        rows.setdefault(name, []).append(row)
    return rows


def _read_csv(path: Path) -> tuple[Table, np.ndarray, str | None]:
    table = read_table(path)
    east, north = table.find(LON_COLUMNS), table.find(LAT_COLUMNS)
    positions = np.column_stack([_numbers(table, east), _numbers(table, north)])
    points = shapely.points(positions)
    points[np.isnan(positions).any(axis=1)] = None
    # A row that gives only an image says that the image is empty.
    placing = [table.cells(table.find(names)) for names in GEOMETRIES if all(table.find([name]) for name in names)]
    blank = np.array([not any(cells) for cells in zip(*placing, strict=True)], bool)
    return *_without(table, points, blank, "rows with no position"), LON_LAT if east and north else None


def _without(table: Table, shapes: np.ndarray, unwanted: np.ndarray, what: str) -> tuple[Table, np.ndarray]:
    if not unwanted.any():
        return table, shapes
    log.info(f"{table.path.name}: {what}, left out: {unwanted.sum():,}.")
    kept = (~unwanted).tolist()
    columns = {name: list(compress(cells, kept)) for name, cells in table.columns.items()}
    return Table(table.path, columns, list(compress(table.places, kept))), shapes[kept]


def _read_scenes(
    path: Path, crs: str | None, names_scenes: bool
) -> tuple[dict[str, str], dict[str, shapely.Geometry] | None, list[str]]:
    """Each scene's status; the footprints of those scanned, if there are any to be had; the classes looked for."""
    # A layer that names no scenes may share a GeoPackage with a table that is not about it.
    if names_scenes and geopackage.has_scenes(path):
        table, shapes, own_crs = read_layer(path, scenes.LAYER_NAME)
        rows = [dict(zip(table.columns, cells, strict=True)) for cells in zip(*table.columns.values(), strict=True)]
    elif scenes.beside(path).is_file():
        rows, own_crs = scenes.read_csv(path), LON_LAT
        shapes = np.array([row[scenes.FOOTPRINT_COLUMN] or None for row in rows], object)
    else:
        return {}, None, []
    try:
        areas = [shapely.from_wkt(shape) if isinstance(shape, str) else shape for shape in shapes]
        classes = [
            _composed(name)
            for text in dict.fromkeys(row["classes"] for row in rows)
            for name in json.loads(text or "[]")
        ]
    except (ValueError, TypeError, shapely.errors.GEOSException) as error:
        raise SkyspotError(
            f"{path}: its table of scenes is damaged ({error}). Restore it, or remove it to count without densities."
        ) from error
    footprints = None
    if crs and own_crs:
        footprints = {
            row["image"]: reproject_area(shape, own_crs, crs)
            for row, shape in zip(rows, areas, strict=True)
            if row["status"] != "failed" and shape
        }
    return {row["image"]: row["status"] for row in rows}, footprints, classes


def _class_names(table: Table, class_column: str | None) -> list[str]:
    column = table.choose(CLASS_COLUMNS, class_column, "--class-column")
    if class_column is None and column != "class" and table.places:
        announce_class_column(table, column)
    return [_composed(name) or (UNCLASSED if column else ONLY_CLASS) for name in table.cells(column)]


def _composed(name: str) -> str:
    """One spelling for accented letters, which some systems store as two characters."""
    return unicodedata.normalize("NFC", name)


def _sure_enough(table: Table, min_score: float | None) -> np.ndarray:
    """A mask of rows. One added by hand has no score, and is kept."""
    if min_score is None:
        return np.ones(len(table.places), bool)
    column = table.find(SCORE_COLUMNS)
    if column is None and table.places:
        raise SkyspotError(f"--min-score: {table.path} has no score column. Leave the option out.")
    return ~(_numbers(table, column) < min_score)


def _numbers(table: Table, column: str | None) -> np.ndarray:
    """NaN for a blank. Degrees and scores are never in the thousands, so a comma can only be a decimal mark."""
    values = np.full(len(table.places), np.nan)
    for row, cell in enumerate(table.cells(column)):
        if cell:
            try:
                (values[row],) = numbers([cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")])
            except BadLabel as cause:
                raise SkyspotError(f"{table.places[row]}, column '{column}': {cause}") from None
    return values


def _centers(table: Table, shapes: np.ndarray, own_crs: str, crs: str) -> np.ndarray:
    def carry(points: np.ndarray) -> np.ndarray:
        points = reproject_points(points, own_crs, crs)
        if not np.isfinite(points).all():
            raise SkyspotError(
                f"{table.path} has objects beyond the reach of the zones' CRS, {CRS(crs).name}. "
                "Check both files' CRSs, or save the zones in longitude and latitude."
            )
        if in_degrees(crs):
            points[:, 0] -= 360 * (points[:, 0] / 360).round()
        return points

    return shapely.transform(shapely.centroid(shapes), carry)
