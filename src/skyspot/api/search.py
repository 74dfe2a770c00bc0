"""One model and one set of options, checked once and then applied to any number of scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely

from skyspot.api.result import Result
from skyspot.api.resuming import Settings, aoi_digest
from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.imagery import Scene, SceneHeader, Source, open_scene
from skyspot.inference.finder import Finder
from skyspot.inference.scan import Row
from skyspot.inference.seams import Seam
from skyspot.inference.workers import Pending


@dataclass(frozen=True)
class Search:
    """Most fields are options of `Detector.detect`."""

    finder: Finder
    model_digest: str
    min_score: float
    tile_px: int | None
    overlap_px: int | None
    bands: Sequence[int] | None
    gsd_m: float | None
    aoi: str | Path | None
    allow_enlarging: bool

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise SkyspotError(f"--min-score is {self.min_score}. Give a score from 0 to 1, such as 0.3.")
        self.finder.tiling(self.tile_px, self.overlap_px)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.finder.info.classes

    @property
    def settings(self) -> Settings:
        return {
            "the model": self.model_digest,
            "--min-score": self.min_score,
            "--tile": self.tile_px,
            "--overlap": self.overlap_px,
            "--bands": None if self.bands is None else ",".join(map(str, self.bands)),
            "--gsd": self.gsd_m,
            "--aoi": aoi_digest(self.aoi),
        }

    def open(self, source: Source, name: str | None = None) -> Scene:
        return open_scene(source, name=name, bands=self.bands, gsd_m=self.gsd_m)

    def start_rows(
        self, scene: Scene, area: shapely.Geometry | None, start: Seam | None = None
    ) -> Iterator[Pending[Row]]:
        return self.finder.start_rows(
            scene,
            min_score=self.min_score,
            area=area,
            tile_px=self.tile_px,
            overlap_px=self.overlap_px,
            allow_enlarging=self.allow_enlarging,
            start=start,
        )

    def result(
        self, objects: Detections, header: SceneHeader, source: Source, ground: shapely.Geometry | None = None
    ) -> Result:
        points = self.finder.info.points
        return Result.of(objects, self.classes, header, source, bands=self.bands, scanned_area=ground, points=points)


def areas_to_scan(aoi: str | Path | None, headers: Sequence[SceneHeader]) -> list[shapely.Geometry | None]:
    """The part of each scene that lies in the polygons of the file `aoi`, in its pixels; None for all of it."""
    if aoi is None or aoi == "all":
        return [None] * len(headers)
    from skyspot.formats.areas import read_areas  # brings the label readers, which most scans do not need

    return read_areas(Path(aoi), headers)
