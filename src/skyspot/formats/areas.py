"""Partly labelled scenes: which ground was labelled."""

import logging
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.layers.geopackage import split_layer
from skyspot.formats.placing import Overlay, only_finite
from skyspot.formats.sheet import Sheet
from skyspot.formats.vector import read_layer
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

log = logging.getLogger(__name__)

SMALL_SHARE = 0.5
SMALLEST_MARGIN_PX = 16
CLUSTER_SPACINGS = 8  # labels within this many times the usual gap between neighbours are always in one cluster
SPACING_SAMPLE = 1000


def apply_aoi(sheet: Sheet, aoi: str | Path) -> None:
    """Open every image under the area that was labelled, and give each its part. Those outside get an empty area."""
    indices = range(len(sheet.files))
    areas = [None] * len(indices) if aoi == "all" else read_areas(Path(aoi), [sheet.header(index) for index in indices])
    for index, area in enumerate(areas):
        if index not in sheet.images and (area is None or not area.is_empty) and sheet.open(index):
            sheet.note("Images with no labels, taken as empty", [sheet.files[index].path])
        if index in sheet.images and area is not None:
            sheet.update(index, area=area)


def confine(sheet: Sheet, objects: dict[int, Detections]) -> None:
    """Where map labels occupy a small part of a raster, the rest was probably never looked at: keep to their part."""
    confined = []
    for index, written in objects.items():
        image = sheet.images[index]
        labels = written[shapely.intersects_xy(image.ground, *written.centers.T)]
        if not len(labels):
            continue
        area = _surroundings(labels) & image.ground
        if 0 < area.area < SMALL_SHARE * image.ground.area:
            sheet.update(index, area=area)
            confined.append(f"{area.area / image.ground.area:.1%} of {image.name}")
    if confined:
        others = f" (and small parts of {len(confined) - 1:,} more scenes)" if confined[1:] else ""
        log.warning(
            f"The labels occupy only {confined[0]}{others}, so training, the split and scoring keep to the labelled "
            "part. Name the area that was labelled with --aoi FILE, or give --aoi all if the rest is truly empty."
        )


def _surroundings(labels: Detections) -> shapely.Geometry:
    """A box around each cluster of labels, such as the plots of a survey, with a margin of one object."""
    margin = max(np.median(labels.sizes.max(axis=1)), SMALLEST_MARGIN_PX)
    centers = shapely.points(labels.centers)
    sample = centers[:: len(centers) // SPACING_SAMPLE + 1]
    _, gaps = shapely.STRtree(centers).query_nearest(sample, exclusive=True, return_distance=True, all_matches=False)
    cell_px = CLUSTER_SPACINGS * max(np.median(gaps) if len(gaps) else 0, margin)
    columns, rows = ((labels.centers - labels.centers.min(axis=0)) // cell_px).astype(int).T
    occupied = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    occupied[rows, columns] = 1
    count, cells = cv2.connectedComponents(occupied)
    starts, ends = np.full((count - 1, 2), np.inf), np.full((count - 1, 2), -np.inf)
    np.minimum.at(starts, cells[rows, columns] - 1, labels.boxes[:, :2])
    np.maximum.at(ends, cells[rows, columns] - 1, labels.boxes[:, 2:])
    return shapely.union_all(shapely.box(*np.floor(starts - margin).T, *np.ceil(ends + margin).T))


def read_areas(path: Path, headers: Sequence[SceneHeader]) -> list[shapely.Geometry | None]:
    """The part of each scene that a layer's polygons cover, in scene pixels. It may be empty; None is all of it."""
    _, shapes, crs = read_layer(*split_layer(path))
    shapes = only_finite(shapes)
    shapes = shapely.make_valid(shapes[shapely.get_dimensions(shapes) == 2], method="structure", keep_collapsed=False)
    if not shapely.area(shapes).sum():
        raise SkyspotError(f"--aoi: {path} has no polygons. Draw the area in its first layer, or give FILE:LAYER.")
    # A long straight edge bends in another CRS.
    shapes = shapely.segmentize(shapes, shapely.length(shapes).max() / 256)
    overlay = Overlay(path, shapes, crs, headers)
    areas: list[shapely.Geometry | None] = []
    for header in headers:
        scene, rows = shapely.box(0, 0, header.width, header.height), overlay.rows_over(header)
        parts = shapely.make_valid(overlay.to_pixels(header, rows)) if len(rows) else []
        area = (shapely.union_all(parts) & scene).buffer(0).simplify(0.01)
        areas.append(None if scene.area - area.area < 1 else area if area.area >= 1 else shapely.Polygon())
    if all(area is not None and area.is_empty for area in areas):
        raise overlay.missed()
    return areas
