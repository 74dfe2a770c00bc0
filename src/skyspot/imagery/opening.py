"""From whatever the user has to a `Scene`."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.imagery.photos import array_scene, photo_scene, pillow_scene
from skyspot.imagery.remote import gdal_path, is_remote, public_url
from skyspot.imagery.scene import Scene

log = logging.getLogger(__name__)

Source = str | Path | np.ndarray | Image.Image


def open_scene(
    source: Source, *, name: str | None = None, bands: Sequence[int] | None = None, gsd_m: float | None = None
) -> Scene:
    """Open a path, URL, array or PIL image. Use the result in a `with` block.

    Args:
        name: What outputs and messages call the scene. By default, the file's name.
        bands: The bands to read, in order, counted from 1. By default, all but alpha.
        gsd_m: Metres per pixel, for a scene without georeferencing.
    """
    if gsd_m is not None and not 0 < gsd_m < math.inf:
        raise SkyspotError(f"--gsd is {gsd_m}. Give the size of a pixel on the ground, in metres, such as 0.3.")
    scene = _open(source, name, bands)
    scene.bands_chosen = bands is not None
    measured = scene.header.pixel_size_m
    if gsd_m is not None and measured is None:
        scene.header = replace(scene.header, pixel_size_m=(gsd_m, gsd_m))
    elif gsd_m is not None and measured is not None and not np.allclose(measured, gsd_m, rtol=0.05):
        log.warning(
            "%s is georeferenced at %.3g m per pixel, so --gsd is not used for it.", scene.header.name, measured[0]
        )
    return scene


def image_size(path: str | Path) -> tuple[int, int]:
    """Width and height once upright, from the header alone."""
    with open_scene(path, name=None if is_remote(path) else str(path), bands=[1]) as scene:
        return scene.width, scene.height


def default_name(source: Source) -> str:
    if isinstance(source, str) and is_remote(source):
        return public_url(source).rstrip("/").rpartition("/")[2]
    if isinstance(source, str | Path):
        return Path(source).name
    return Path(getattr(source, "filename", None) or "image").name


def _open(source: Source, name: str | None, bands: Sequence[int] | None) -> Scene:
    name = name or default_name(source)
    if isinstance(source, np.ndarray):
        return array_scene(source, name, bands)
    if isinstance(source, Image.Image):
        return pillow_scene(source, name, bands)
    if not isinstance(source, str | Path):
        raise SkyspotError(f"A {type(source).__name__} is not an image. Give a path, a URL, an array or a PIL image.")
    if is_remote(source):
        location = gdal_path(str(source))
    else:
        path = user_path(source)
        _refuse_absent(path)
        photo = None if path.is_dir() or _has_sidecar(path) else photo_scene(path, name, bands)
        if photo is not None:
            return photo
        location = str(path.absolute())
        if location.encode(errors="replace").decode() != location:
            raise SkyspotError(f"{location!a} has a name that is not UTF-8, which GDAL cannot open. Rename it.")

    from skyspot.imagery.gdal_scene import gdal_scene  # A plain picture is read without loading GDAL.

    return gdal_scene(location, name, bands)


def _refuse_absent(path: Path) -> None:
    shown = public_url(str(path))  # A URL that was made into a Path ends up here.
    try:
        empty = path.stat().st_size == 0 and not path.is_dir()
    except FileNotFoundError:
        raise SkyspotError(f"{shown} does not exist. Check the path.") from None
    except ValueError:
        raise SkyspotError(f"{shown!r} is not a possible file name. Check the path.") from None
    except OSError as error:
        raise SkyspotError(
            f"{shown} could not be read: {error.strerror}. Check the path and its permissions."
        ) from None
    if empty:
        raise SkyspotError(f"{shown} is empty (0 bytes). Replace it with a whole copy.")


def _has_sidecar(path: Path) -> bool:
    """Whether a world file, or GDAL's own notes or mask, lie beside a picture."""
    stem, suffix = str(path).removesuffix(path.suffix), path.suffix.lower()
    endings = [".wld", f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w"]
    endings += [*map(str.upper, endings), f"{path.suffix}.aux.xml", f"{path.suffix}.msk"]
    return any(os.access(stem + ending, os.F_OK) for ending in endings)
