"""Scenes with no georeferencing: arrays, PIL images, and ordinary picture files, which Pillow opens fastest."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from skyspot.errors import SkyspotError
from skyspot.imagery.bands import GREY, MAX_BANDS, RGB, band_name, choose_bands, is_transparency
from skyspot.imagery.orientation import EXIF_ORIENTATION, Orientation
from skyspot.imagery.quiet import quietly
from skyspot.imagery.scene import Scene, SceneHeader, WholeScene, refuse_too_large
from skyspot.imagery.validity import all_of, finite

_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error, cv2.error)
_OPENCV_FLAGS = {"RGB": cv2.IMREAD_COLOR_RGB, "L": cv2.IMREAD_GRAYSCALE}
_LARGE_PNG_PIXELS = 50_000_000  # GDAL is slower to start than Pillow, but decodes in a third of the memory.
_DEEP_MODES = {"I;16": "uint16", "I;16L": "uint16", "I;16B": "uint16", "I": "int32", "F": "float32"}


def array_scene(array: np.ndarray, name: str, bands: Sequence[int] | None) -> Scene:
    """An (H, W) or (H, W, bands) array. Three bands are red, green and blue; a masked array's mask is honoured."""
    if array.ndim not in (2, 3) or not array.size:
        raise SkyspotError(
            f"{name} has shape {array.shape}. Give one image, as (height, width) or (height, width, bands)."
        )
    pixels = np.atleast_3d(np.asarray(array))
    height, width, count = pixels.shape
    if count > MAX_BANDS >= height:
        raise SkyspotError(f"{name} has shape {array.shape}, with its bands first. Give array.transpose(1, 2, 0).")
    has_alpha = count == 4 and pixels.dtype == np.uint8 and pixels[..., 3].any() and is_transparency(pixels[..., 3])
    labels = RGB if count - has_alpha == 3 else ()
    masked = np.ma.is_masked(array)
    unmasked = np.asarray(~np.atleast_3d(np.ma.getmaskarray(array)).all(axis=2)) if masked else None
    header = SceneHeader(name, width, height)
    return _scene(
        header, pixels.dtype.newbyteorder("="), count, labels, bool(has_alpha), bands, lambda: pixels, unmasked
    )


def pillow_scene(image: Image.Image, name: str, bands: Sequence[int] | None) -> Scene:
    with _decoding(name):
        image.load()  # A TIFF turns itself upright as it loads, and drops its orientation.
        return _picture_scene(image, name, bands, lambda mode: _pixels(image, mode))


def photo_scene(path: Path, name: str, bands: Sequence[int] | None) -> Scene | None:
    """A JPEG, PNG or WebP file, of which only the header is read for now. None if the file is one for GDAL."""
    with _decoding(name), path.open("rb") as file, quietly():  # Pillow warns of every oddity in a camera's EXIF.
        reader = _reader(file.read(25))
        if reader is None:
            return None
        file.seek(0)
        try:
            image = reader(file)
        except (SyntaxError, Image.DecompressionBombError):  # a 12-bit JPEG, or more pixels than Pillow allows
            return None
        refuse_too_large(name, *image.size)
        if image.format == "PNG" and image.width * image.height > _LARGE_PNG_PIXELS:
            return None
        flags = _OPENCV_FLAGS.get(image.mode) if image.format == "JPEG" else None

        def decode(mode: str) -> np.ndarray:
            with _decoding(name):
                # OpenCV gives the same pixels with no copy. Where it gives none, Pillow says why.
                if flags is not None:
                    pixels = cv2.imdecode(np.fromfile(path, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
                    if pixels is not None:
                        return np.atleast_3d(pixels)
                with reader(path) as opened:
                    return _pixels(opened, mode)

        return _picture_scene(image, name, bands, decode)


def _reader(start: bytes) -> type[ImageFile.ImageFile] | None:
    """The plugin for a file's first bytes. `Image.open` would import and try many others."""
    if start.startswith(b"\xff\xd8\xff"):
        return JpegImagePlugin.JpegImageFile
    if start.startswith(b"\x89PNG") and start[24:] != b"\x10":  # Pillow cuts 16-bit colour to 8 bits.
        return PngImagePlugin.PngImageFile
    return WebPImagePlugin.WebPImageFile if start[8:12] == b"WEBP" else None


def _picture_scene(
    image: Image.Image, name: str, bands: Sequence[int] | None, decode: Callable[[str], np.ndarray]
) -> Scene:
    if image.mode in _DEEP_MODES:
        mode, labels, has_alpha = image.mode, GREY, False
    else:
        grey, has_alpha = image.mode in ("1", "L", "LA"), image.has_transparency_data
        mode, labels = ("L" if grey else "RGB") + "A" * has_alpha, GREY if grey else RGB  # type: ignore[assignment]
    # The base class reads what the header held; PNG's own method would decode the image to look further.
    orientation = Orientation(Image.Image.getexif(image).get(EXIF_ORIENTATION))
    header = SceneHeader(name, *orientation.size(*image.size))
    dtype = np.dtype(_DEEP_MODES.get(mode, "uint8"))
    count = len(labels) + has_alpha
    return _scene(header, dtype, count, labels, has_alpha, bands, lambda: orientation.upright(decode(mode)))


def _pixels(image: Image.Image, mode: str) -> np.ndarray:
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _scene(
    header: SceneHeader,
    dtype: np.dtype,
    count: int,
    labels: Sequence[str],
    has_alpha: bool,
    bands: Sequence[int] | None,
    decode: Callable[[], np.ndarray],
    unmasked: np.ndarray | None = None,
) -> Scene:
    """A scene over `decode`'s `count` bands, of which the first are named by `labels` and the last may be alpha."""
    alpha = count - 1 if has_alpha and count not in (bands or ()) else None
    chosen = choose_bands(header.name, count, alpha, bands)
    data_count = count - (alpha is not None)
    names = tuple(band_name(labels[index] if index < len(labels) else None, index + 1, data_count) for index in chosen)

    def decode_chosen() -> tuple[np.ndarray, np.ndarray | None]:
        stored = decode()
        pixels = stored if chosen == list(range(count)) else stored.take(chosen, axis=2)
        return pixels, all_of(unmasked, finite(pixels), None if alpha is None else stored[..., alpha] > 0)

    return WholeScene(header, dtype, names, decode_chosen)


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except _PILLOW_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise SkyspotError(
            f"{name} could not be read: {cause}. Check the file, or replace it with a whole copy."
        ) from error
