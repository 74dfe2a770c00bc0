"""Objects wait on disk until the output is written.

That keeps memory flat, lets a failed scene be taken back, and shows the writers every scene before their first row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Literal

import numpy as np
import shapely

from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

BATCH_ROWS = 20_000


@dataclass(frozen=True)
class SceneReport:
    """How the scan of one scene ended. `scanned_area` is the valid ground seen, in scene pixels; None is all of it."""

    header: SceneHeader
    status: Literal["scanned", "failed"] = "scanned"
    count: int = 0
    scanned_area: shapely.Geometry | None = None
    error: str | None = None
    settings: str = ""  # what the scan depended on, for a later one that resumes it


@dataclass
class SpooledScene:
    header: SceneHeader
    start: int  # of its objects, in bytes
    count: int = 0
    report: SceneReport | None = None


class Spool:
    """Objects by scene, as fixed-size records in a temporary file."""

    def __init__(self, file: IO[bytes], oriented: bool) -> None:
        self.scenes: list[SpooledScene] = []
        self.flagged = False
        self._file = file
        columns = [("boxes", "f8", (4,)), ("scores", "f8"), ("labels", "i4"), ("flags", "u1"), ("areas", "f8")]
        self._record = np.dtype([*columns, ("corners", "f8", (4, 2))] if oriented else columns)

    def append(self, header: SceneHeader, objects: Detections) -> None:
        """Add objects, in scene pixels. A scene may come in many parts, but scenes come one after another."""
        scene = self._current(header)
        records = np.empty(len(objects), self._record)
        for name in self._record.names or ():
            records[name] = objects.outlines if name == "corners" else getattr(objects, name)
        self._file.write(records.tobytes())
        scene.count += len(objects)
        self.flagged |= bool(objects.flags.any())

    def finish_scene(self, report: SceneReport) -> None:
        """Enter a scene in the table of scenes. A failed one keeps no objects: a part would pass for the whole."""
        scene = self._current(report.header)
        scene.report = report
        if report.status == "failed":
            scene.count = 0

    def read(self, scene: SpooledScene) -> Iterator[Detections]:
        """A scene's objects, in batches. Call only once everything has been appended."""
        for first in range(0, scene.count, BATCH_ROWS):
            self._file.seek(scene.start + first * self._record.itemsize)
            size = min(BATCH_ROWS, scene.count - first) * self._record.itemsize
            records = np.frombuffer(self._file.read(size), self._record)
            yield Detections(**{name: records[name] for name in self._record.names or ()})

    def _current(self, header: SceneHeader) -> SpooledScene:
        if not self.scenes or self.scenes[-1].header.name != header.name:
            self.scenes.append(SpooledScene(header, self._file.tell()))
        return self.scenes[-1]
