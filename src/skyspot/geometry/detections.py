"""The one table of objects that readers, models, the scanner, scorers and writers all share."""

from collections.abc import Iterable, Sequence
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from skyspot.errors import SkyspotError

NO_CLASS = -1
"""The label of an ignore region, which covers every class."""
ROWS_SHOWN = 10


class Flag(IntFlag):
    """Why a label is not an ordinary object. Flagged labels are not learnt, and their ground is not background."""

    DIFFICULT = 1
    CUT = 2  # mostly outside its tile; scored as difficult
    CROWD = 4
    IGNORE_REGION = 8


class Detections:
    """Objects as parallel arrays, in pixels; (0, 0) is the outer corner of the top-left pixel.

    Attributes:
        boxes: (N, 4) float64 x1, y1, x2, y2. For an oriented object, the upright box around its corners.
        scores: (N,) float64 confidence; 1 for labels.
        labels: (N,) int64 class indices.
        corners: (N, 4, 2) float64 x, y around each oriented object, or None if the objects are upright.
        flags: (N,) uint8 sums of `Flag`; 0 for ordinary objects and for detections.
        areas: (N,) float64 areas in square pixels, for size bins. A box's own area, unless its format states another.
    """

    __slots__ = ("areas", "boxes", "corners", "flags", "labels", "scores")

    def __init__(
        self,
        boxes: ArrayLike = (),
        scores: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        *,
        corners: ArrayLike | None = None,
        flags: ArrayLike | None = None,
        areas: ArrayLike | None = None,
    ) -> None:
        rows = np.asarray(boxes, np.float64)
        count = len(rows) if rows.ndim else 0
        self.boxes = _column("boxes", rows, np.float64, (count, 4))
        self.scores = np.ones(count) if scores is None else _column("scores", scores, np.float64, (count,))
        self.labels = np.zeros(count, np.int64) if labels is None else _column("labels", labels, np.int64, (count,))
        self.corners = None if corners is None else _column("corners", corners, np.float64, (count, 4, 2))
        self.flags = np.zeros(count, np.uint8) if flags is None else _column("flags", flags, np.uint8, (count,))
        self.areas = self.sizes.prod(axis=1) if areas is None else _column("areas", areas, np.float64, (count,))

    @staticmethod
    def oriented(corners: np.ndarray, scores: ArrayLike | None = None, labels: ArrayLike | None = None) -> "Detections":
        """Objects from their (N, 4, 2) corners."""
        return Detections(boxes_around(corners), scores, labels, corners=corners)

    @staticmethod
    def concatenate(parts: Sequence["Detections"]) -> "Detections":
        """Join tables. If any part is oriented, so is the result."""
        if not parts:
            return Detections()
        oriented = any(part.corners is not None for part in parts)
        return Detections(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.labels for part in parts]),
            corners=np.concatenate([part.outlines for part in parts]) if oriented else None,
            flags=np.concatenate([part.flags for part in parts]),
            areas=np.concatenate([part.areas for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: int | slice | np.ndarray | list[int]) -> "Detections":
        """Select rows by a slice, a mask or indices. One index gives a table of one row."""
        rows = [int(rows)] if isinstance(rows, int | np.integer) else rows
        chosen: dict[str, Any] = {name: column[rows] for name, column in self._columns().items() if column is not None}
        return Detections(**chosen)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self)} {'upright' if self.corners is None else 'oriented'} boxes>"

    def _repr_html_(self, classes: Sequence[str] | None = None) -> str:
        """The first rows, for a notebook."""
        from skyspot.table import Table

        first = self[:ROWS_SHOWN]
        rows = [
            [classes[label] if classes else str(label), f"{score:.3f}", *(f"{side:.1f}" for side in box)]
            for label, score, box in zip(first.labels.tolist(), first.scores, first.boxes, strict=True)
        ]
        caption = repr(self)[1:-1] + (f"; the first {ROWS_SHOWN}" if len(self) > ROWS_SHOWN else "")
        return Table(["class" if classes else "label", "score", "x1", "y1", "x2", "y2"], rows, caption)._repr_html_()

    @property
    def sizes(self) -> np.ndarray:
        """(N, 2) width and height of the upright boxes."""
        return self.boxes[:, 2:] - self.boxes[:, :2]

    @property
    def centers(self) -> np.ndarray:
        """(N, 2) x, y."""
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def outlines(self) -> np.ndarray:
        """(N, 4, 2) corners: the oriented ones, or else the upright box's, clockwise from the top left."""
        return self.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] if self.corners is None else self.corners

    def replace(self, **columns: Any) -> "Detections":
        """A copy with other values in the named columns. New boxes bring their own areas."""
        stale: dict[str, Any] = {"areas": None} if "boxes" in columns else {}
        return Detections(**self._columns() | stale | columns)

    def moved(self, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> "Detections":
        """Map into another pixel frame: `point * scale + offset`, each a number or an (x, y) pair."""
        scale, offset = np.broadcast_to(scale, 2), np.broadcast_to(offset, 2)
        return self.replace(
            boxes=(self.boxes.reshape(-1, 2, 2) * scale + offset).reshape(-1, 4),
            corners=None if self.corners is None else self.corners * scale + offset,
            areas=self.areas * scale.prod(),
        )

    def _columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Detections.__slots__}


def by_image(objects: Detections, owners: np.ndarray, indices: Iterable[int]) -> dict[int, Detections]:
    """The objects of each image in `indices`, in their order, given the (N,) image that owns each."""
    order = np.argsort(owners, kind="stable")
    objects, owners = objects[order], owners[order]
    return {index: objects[slice(*owners.searchsorted([index, index + 1]))] for index in indices}


def boxes_around(points: np.ndarray) -> np.ndarray:
    """(N, 4) upright boxes around (N, K, 2) points."""
    return np.concatenate([points.min(axis=1), points.max(axis=1)], axis=1)


def _column(name: str, values: ArrayLike, dtype: type, shape: tuple[int, ...]) -> np.ndarray:
    column: np.ndarray = np.asarray(values, dtype)
    if column.shape == shape:
        return column
    if column.size == 0 and shape[0] == 0:
        return column.reshape(shape)
    raise SkyspotError(f"Detections: {name} has shape {column.shape}, but {shape} is needed: one row for each object.")
