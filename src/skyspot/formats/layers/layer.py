"""What every layer holds, whatever its file format: the columns and shapes of objects."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.layers.ground import LON_LAT, crs_of, in_degrees, place_objects, sides_m
from skyspot.formats.layers.spool import Spool
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

DETECTIONS = "detections"
TEXT_COLUMNS = ("image", "class")

Columns = dict[str, np.ndarray]
"""(N,) arrays by name: objects for `TEXT_COLUMNS`, and otherwise numbers, with NaN for a blank."""


@dataclass(frozen=True)
class Contents:
    """What kind of objects an output holds."""

    classes: tuple[str, ...]
    scored: bool = True
    oriented: bool = False
    points: bool = False
    flagged: bool = False

    @property
    def name(self) -> str:
        return DETECTIONS if self.scored else "labels"

    @property
    def geometry_type(self) -> str:
        return "Point" if self.points else "Polygon"

    @cached_property
    def column_types(self) -> dict[str, np.dtype]:
        columns = self.columns(SceneHeader("", 0, 0, None, None), Detections())
        return {name: column.dtype for name, column in columns.items()}

    def columns(self, header: SceneHeader, objects: Detections) -> Columns:
        columns = {
            "image": np.full(len(objects), printable(header.name), object),
            "class": self._class_names[objects.labels],
        }
        if self.scored:
            columns["score"] = objects.scores.round(6)
        if not self.points:
            columns |= _measures(header, objects, self.oriented)
        if self.flagged:
            columns["flag"] = objects.flags.astype(np.int32)
        return columns

    def shapes(self, header: SceneHeader, objects: Detections, crs: str) -> np.ndarray:
        """(N, 1, 2) points, or (N, 5, 2) closed anticlockwise rings, in `crs`."""
        if self.points:
            return place_objects(objects.centers[:, None], header, crs)
        corners = place_objects(objects.outlines, header, crs)
        if in_degrees(crs):  # an object on the antimeridian stays in one small piece
            corners[..., 0] -= 360 * ((corners[..., 0] - corners[:, :1, 0]) / 360).round()
        clockwise = _cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]) < 0
        corners[clockwise] = corners[clockwise][:, [0, 3, 2, 1]]
        return corners[:, [0, 1, 2, 3, 0]]

    @cached_property
    def _class_names(self) -> np.ndarray:
        return np.array([*self.classes, ""], object)  # NO_CLASS, being -1, picks the blank


@dataclass(frozen=True)
class Layer:
    """All that goes into one output. `extends` is an earlier output, whose rows come first, as they now stand."""

    contents: Contents
    spool: Spool
    extends: Path | None = None

    @property
    def reported(self) -> bool:
        """Whether there is a table of scenes to write."""
        return self.extends is not None or any(scene.report for scene in self.spool.scenes)

    @cached_property
    def crs(self) -> str:
        """The CRS that the scenes share. If they differ, longitude and latitude, which reach everywhere."""
        found = list(dict.fromkeys(crs for scene in self.spool.scenes if (crs := crs_of(scene.header))))
        if not found:
            return LON_LAT
        from pyproj import CRS

        return found[0] if all(CRS(crs).equals(found[0]) for crs in found[1:]) else LON_LAT

    def batches(self) -> Iterator[tuple[SceneHeader, Detections]]:
        for scene in self.spool.scenes:
            for objects in self.spool.read(scene):
                yield scene.header, objects

    def features(self, crs: str) -> Iterator[tuple[Columns, np.ndarray]]:
        """Batches of columns, each with its `Contents.shapes`."""
        for header, objects in self.batches():
            shapes = self.contents.shapes(header, objects, crs)
            if not np.isfinite(shapes).all():
                from pyproj import CRS

                raise SkyspotError(
                    f"{header.name} lies beyond the reach of the layer's CRS, {CRS(crs).name}. "
                    "Check its georeferencing, or write it to a layer of its own."
                )
            yield self.contents.columns(header, objects), shapes


def to_wkb(shapes: np.ndarray, prefix: bytes = b"") -> list[bytes]:
    """Well-known binary for `Contents.shapes`, without the cost of building a geometry for each."""
    count, vertices, _ = shapes.shape
    type_and_sizes = [1] if vertices == 1 else [3, 1, vertices]
    head = np.frombuffer(prefix + b"\x01" + np.array(type_and_sizes, "<u4").tobytes(), np.uint8)
    body = np.ascontiguousarray(shapes, "<f8").reshape(count, vertices * 2).view(np.uint8)
    rows = np.hstack([np.tile(head, (count, 1)), body])
    return rows.view(f"V{rows.shape[1]}").ravel().tolist()


def printable(name: str) -> str:
    """A file name as text that can be stored: bytes that were not valid in the system's encoding become escapes."""
    return name.encode(errors="backslashreplace").decode()


def _measures(header: SceneHeader, objects: Detections, oriented: bool) -> Columns:
    sides = sides_m(objects.outlines, header)
    if sides is None:
        sides = np.full((len(objects), 2, 2), np.nan)
    lengths = np.hypot(sides[..., 0], sides[..., 1])
    columns = {
        "length_m": lengths.max(axis=1),
        "width_m": lengths.min(axis=1),
        "area_m2": np.abs(_cross(sides[:, 0], sides[:, 1])),
    }
    columns = {name: values.round(4) for name, values in columns.items()}
    if oriented:
        east, north = sides[np.arange(len(sides)), lengths.argmax(axis=1)].T
        bearings = np.degrees(np.arctan2(east, north)).round(2) % 180
        columns["bearing"] = bearings.round(2) if crs_of(header) else np.full(len(sides), np.nan)
    return columns


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]
