"""How to read a labelled data set. Light to import, since the command line needs it at start-up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from skyspot.files import user_path

FORMATS = ("nwpu", "dota", "visdrone", "voc", "yolo", "coco", "csv", "vector")
CONVERT_FORMATS = ("coco", "yolo", "voc", "dota", "csv", "gpkg")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What the files cannot say for themselves.

    Attributes:
        labels: The label file or folder, where the data names only images.
        format: One of `FORMATS`. By default the layout tells.
        aoi: A vector file of the area that was labelled, or "all" if whatever has no labels is truly empty.
        oriented: Keep each object's four corners.
        gsd_m: Metres per pixel, for imagery that does not state it.
        bands: The bands to use, counted from 1.
        layer: The layer to read from a vector file. By default the first.
        class_column: The column that names each label's class. By default it is found by its usual names.
        image_column: The column that ties each label to its scene. Found likewise.
        rename: New class names by old. Classes with one new name are merged.
        classes: The classes to keep, after renaming, in this order. The others become background.
        ignore_classes: Classes whose boxes become ignore regions.
        point_size: The side of the box around a point label, with its unit: "15px" or "2.5m".
        static_objects: The objects do not move, so a map label holds for every scene above it.
        skip_bad: Leave out faulty labels and images, and count them, instead of stopping at the first.
    """

    labels: str | Path | None = None
    format: str | None = None
    aoi: str | Path | None = None
    oriented: bool = False
    gsd_m: float | None = None
    bands: tuple[int, ...] | None = None
    layer: str | None = None
    class_column: str | None = None
    image_column: str | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    classes: tuple[str, ...] = ()
    ignore_classes: tuple[str, ...] = ()
    point_size: str | None = None
    static_objects: bool = False
    skip_bad: bool = False

    def __post_init__(self) -> None:
        for name in ("labels", "aoi"):
            if (given := getattr(self, name)) and given != "all":
                object.__setattr__(self, name, user_path(given))


DEFAULT_OPTIONS = ReadOptions()
