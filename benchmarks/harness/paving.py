"""Large GeoTIFFs paved with labelled images, so that a scan of any size can be scored."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import rasterio
from affine import Affine
from harness.timing import SKYSPOT, Usage, measure
from rasterio.crs import CRS

from skyspot.files import replacing
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.geometry import Detections
from skyspot.imagery import open_scene
from skyspot.scoring.scores import score

UTM = CRS.from_epsg(32633)
TRANSFORM = Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)
BLOCK_PX = 512


class Placed(NamedTuple):
    image: LabelledImage
    x: int
    y: int


def lay_out(images: Sequence[LabelledImage], side: int) -> list[Placed]:
    """Whole images in rows, repeated as often as needed. Those of like height share a row, so that gaps are small."""
    shuffled = itertools.cycle(np.random.default_rng(0).permutation(len(images)))
    chosen, pixels = [], 0
    while pixels < side**2:
        chosen.append(images[next(shuffled)])
        pixels += chosen[-1].width * chosen[-1].height
    placed, x, y, bottom = [], 0, 0, 0
    for image in sorted(chosen, key=lambda image: -image.height):
        if x + image.width > side:
            x, y = 0, bottom
        if image.width <= side and y + image.height <= side:
            placed.append(Placed(image, x, y))
            x, bottom = x + image.width, max(bottom, y + image.height)
    return placed


def pave(path: Path, placed: Sequence[Placed], side: int, striped: bool) -> None:
    @lru_cache(maxsize=64)
    def pixels_of(image: LabelledImage) -> np.ndarray:
        with open_scene(image.path) as scene:
            return scene.read().pixels.transpose(2, 0, 1)

    layout = {} if striped else {"tiled": True, "blockxsize": BLOCK_PX, "blockysize": BLOCK_PX}
    coding = {"count": 3, "dtype": "uint8", "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90}
    with rasterio.open(path, "w", width=side, height=side, crs=UTM, transform=TRANSFORM, **coding, **layout) as file:
        for top in range(0, side, BLOCK_PX):
            bottom = min(top + BLOCK_PX, side)
            band = np.full((3, bottom - top, side), 128, np.uint8)
            for image, x, y in placed:
                first, last = max(y, top), min(y + image.height, bottom)
                if first < last:
                    band[:, first - top : last - top, x : x + image.width] = pixels_of(image)[:, first - y : last - y]
            file.write(band, window=((top, bottom), (0, side)))


class PavedScene:
    """A square scene in `folder`. One that is there already is used again."""

    def __init__(self, dataset: Dataset, side: int, folder: Path, striped: bool = False) -> None:
        self.classes, self.side = dataset.classes, side
        self.placed = lay_out(dataset.images, side)
        self.truth = Detections.concatenate([image.objects.moved(offset=(x, y)) for image, x, y in self.placed])
        self.path = folder / f"paved-{side}-{'striped' if striped else 'tiled'}.tif"
        self._layer = folder / "found.gpkg"
        if not self.path.exists():
            with replacing(self.path) as draft:
                pave(draft, self.placed, side, striped)

    def detect(self, model: Path, *options: object, env: dict[str, str] | None = None) -> Usage:
        """Run `skyspot detect` on the scene, into a GeoPackage."""
        self._layer.unlink(missing_ok=True)
        return measure(SKYSPOT, "detect", self.path, "-m", model, "-o", self._layer, *options, env=env)

    def found(self) -> Detections:
        """The latest `detect`'s layer as GDAL reads it, from its map coordinates to scene pixels."""
        frame = pyogrio.read_dataframe(self._layer, layer=0).to_crs(UTM)
        west, south, east, north = frame.bounds.to_numpy().T
        boxes = np.column_stack([*(~TRANSFORM @ (west, north)), *(~TRANSFORM @ (east, south))])
        return Detections(boxes, frame["score"], [self.classes.index(name) for name in frame["class"]])

    def map50(self) -> float:
        """The score of the latest `detect`, in percent."""
        return 100 * score([self.truth], [self.found()], self.classes).map50
