"""Imagery of any size and kind, read window by window, and brought to the form that a model expects."""

from skyspot.imagery.footprint import valid_area
from skyspot.imagery.georeference import Georeference
from skyspot.imagery.opening import Source, image_size, open_scene
from skyspot.imagery.profile import InputProfile, fit_input
from skyspot.imagery.raster import Raster, Tile
from skyspot.imagery.remote import is_remote, without_secrets
from skyspot.imagery.scene import Scene, SceneHeader
from skyspot.imagery.sources import IMAGE_SUFFIXES, NamedSource, find_sources
from skyspot.imagery.view import View
from skyspot.imagery.windows import TileGrid, Window, tile_grid

__all__ = [
    "IMAGE_SUFFIXES",
    "Georeference",
    "InputProfile",
    "NamedSource",
    "Raster",
    "Scene",
    "SceneHeader",
    "Source",
    "Tile",
    "TileGrid",
    "View",
    "Window",
    "find_sources",
    "fit_input",
    "image_size",
    "is_remote",
    "open_scene",
    "tile_grid",
    "valid_area",
    "without_secrets",
]
