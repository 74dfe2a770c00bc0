"""The imagery of a converted data set: copies of scenes, and tiles cut from them."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
import shapely
from affine import Affine
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import geometry_mask

from skyspot.imagery import Scene, Tile
from skyspot.imagery.bands import RGB

AFTER_NAME = (".aux.xml", ".msk", ".ovr", "w")
AFTER_STEM = (".tfw", ".jgw", ".pgw", ".j2w", ".bpw", ".wld", ".prj", ".hdr")


def copy_image(source: Path, target: Path) -> None:
    """Copy an image with the files beside it that hold its georeferencing, mask and overviews."""
    if source.suffix.lower() == ".vrt":  # it names other files by paths relative to itself
        rasterio.shutil.copy(source.absolute(), target, driver="VRT")
        return
    pairs = [(Path(f"{source}{ending}"), Path(f"{target}{ending}")) for ending in ("", *AFTER_NAME)]
    for original, copy in pairs + [(source.with_suffix(ending), target.with_suffix(ending)) for ending in AFTER_STEM]:
        if original.is_file():
            shutil.copyfile(original, copy)


def tile_suffix(scene: Scene) -> str:
    """PNG for plain pictures, which every tool reads. GeoTIFF for all that PNG would lose."""
    plain = scene.dtype == np.uint8 and (scene.band_names == RGB or len(scene.band_names) == 1)
    return ".png" if plain and scene.header.georeference is None else ".tif"


def blanked(tile: Tile, area: shapely.Geometry) -> Tile:
    """The tile without what lies outside `area`, which is in scene pixels."""
    window = tile.window
    if area.area >= window.width * window.height:
        return tile
    inside = geometry_mask([area], tile.pixels.shape[:2], Affine.translation(window.x, window.y), invert=True)
    tile.pixels[~inside] = 0
    return replace(tile, valid=inside if tile.valid is None else inside & tile.valid)


def write_tile(tile: Tile, scene: Scene, path: Path) -> None:
    """Save values as stored, without loss. A GeoTIFF keeps its place on the map, its band names and its mask."""
    height, width, bands = tile.pixels.shape
    if path.suffix == ".png":
        Image.fromarray(tile.pixels[..., 0] if bands == 1 else tile.pixels).save(path, compress_level=1)
        return
    left, top = tile.window.x, tile.window.y
    settings: dict[str, object] = {"photometric": "RGB" if scene.band_names[:3] == RGB else "MINISBLACK"}
    if (place := scene.header.georeference) and place.transform is not None:
        settings |= {"crs": place.crs, "transform": place.transform @ Affine.translation(left, top)}
    elif place:
        points = [GroundControlPoint(row - top, column - left, x, y) for column, row, x, y in place.control_points]
        settings |= {"crs": place.crs, "gcps": points}
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(
            path, "w", "GTiff", width, height, bands, dtype=scene.dtype, compress="deflate", **settings
        ) as file,
    ):
        file.write(tile.pixels.transpose(2, 0, 1))
        file.descriptions = scene.band_names
        if tile.valid is not None:
            file.write_mask(tile.valid)
