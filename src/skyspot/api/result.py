"""What was found in one scene: objects that know where they are, and can save and draw themselves."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.files import paths_among, user_path
from skyspot.formats.layers.ground import crs_of
from skyspot.formats.layers.layer import Contents, to_wkb
from skyspot.formats.writing import SceneReport, check_output, open_writer
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader, Source, open_scene

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from matplotlib.figure import Figure

MOST_PIXELS_SHOWN = 5000**2


class Result(Detections):
    """`Detections` in scene pixels, with their scene. A selection such as `found[found.scores > 0.5]` is one too.

    Attributes:
        classes: The name of each label.
        header: The scene's name, size and georeferencing.
        scanned_area: The valid ground that was scanned, in scene pixels; None for all of it.
        points: The model learnt from points, so map layers hold points.
    """

    classes: tuple[str, ...]
    header: SceneHeader
    scanned_area: shapely.Geometry | None
    points: bool
    _source: Source
    _bands: Sequence[int] | None

    @classmethod
    def of(
        cls,
        detections: Detections,
        classes: Sequence[str],
        header: SceneHeader,
        source: Source,
        *,
        bands: Sequence[int] | None = None,
        scanned_area: shapely.Geometry | None = None,
        points: bool = False,
    ) -> "Result":
        """`source` and `bands` are what `open_scene` was given: `plot` reads the scene again."""
        result = cls(**detections._columns())
        result.classes, result.header, result.scanned_area, result.points = tuple(classes), header, scanned_area, points
        result._source, result._bands = source, bands
        return result

    def __getitem__(self, rows: int | slice | np.ndarray | list[int]) -> "Result":
        return self._holding(super().__getitem__(rows))

    def replace(self, **columns: Any) -> "Result":
        return self._holding(super().replace(**columns))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items() if count)
        return f"<Result: {counts or 'nothing'} in {self.header.name}>"

    def _repr_html_(self, classes: Sequence[str] | None = None) -> str:
        """The first rows, under a picture if the scene is quick to read again."""
        from skyspot.report.page import embed

        table = super()._repr_html_(classes or self.classes)
        if self.header.width * self.header.height <= MOST_PIXELS_SHOWN:
            with suppress(SkyspotError):  # the file may have gone since
                return f'<img src="{embed(self.plot()).address}" alt="The detections" style="max-height: 70vh">{table}'
        return table

    @property
    def counts(self) -> dict[str, int]:
        """How many objects there are of each class."""
        return dict(zip(self.classes, np.bincount(self.labels, minlength=len(self.classes)).tolist(), strict=True))

    def save(self, path: str | Path, to: str | None = None, *, overwrite: bool = False) -> None:
        """Write the format that the suffix of `path` stands for, or that `to` names."""
        path, inputs = user_path(path), paths_among([self._source])
        check_output(path, to, headers=[self.header], inputs=inputs, classes=self.classes, overwrite=overwrite)
        oriented = self.corners is not None
        with open_writer(path, to, classes=self.classes, oriented=oriented, points=self.points) as writer:
            writer.append(self.header, self)
            writer.finish_scene(SceneReport(self.header, "scanned", len(self), self.scanned_area))

    def to_geopandas(self) -> "GeoDataFrame":
        """The rows of a map layer, in the scene's CRS. Without georeferencing they are in pixels, with no CRS."""
        from geopandas import GeoDataFrame

        contents = Contents(self.classes, oriented=self.corners is not None, points=self.points)
        crs = crs_of(self.header)
        if crs:
            geometry = shapely.from_wkb(to_wkb(contents.shapes(self.header, self, crs)))
        else:
            geometry = shapely.points(self.centers) if self.points else shapely.polygons(self.outlines)
        return GeoDataFrame(contents.columns(self.header, self), geometry=geometry, crs=crs)

    def plot(self, path: str | Path | None = None, *, overwrite: bool = False) -> "Figure":
        """Draw the objects on an overview of the scene, and save the picture if `path` is given."""
        from skyspot.report.preview import draw_preview
        from skyspot.report.style import check_picture, save_picture

        if path is not None:
            check_picture(path, inputs=paths_among([self._source]), overwrite=overwrite)
        with open_scene(self._source, name=self.header.name, bands=self._bands) as scene:
            figure = draw_preview(scene, self, self.classes, points=self.points)
        if path is not None:
            save_picture(figure, path)
        return figure

    def _holding(self, detections: Detections) -> "Result":
        result = Result(**detections._columns())
        result.__dict__.update(self.__dict__)
        return result
