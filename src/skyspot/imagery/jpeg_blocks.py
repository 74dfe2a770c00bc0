"""A short cut for colour JPEG in a GeoTIFF, which OpenCV decodes several times faster than rasterio's GDAL does.

GDAL still says where the blocks lie, and reads any window with a block that is absent or not as it should be.
"""

import os
from functools import lru_cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.enums import Interleaving

from skyspot.imagery.windows import Window

LARGEST_BLOCK_PIXELS = 1024**2
KEPT_BLOCKS = 32
"""Enough for the columns of blocks that a tile shares with the next."""

_START, _END = b"\xff\xd8", b"\xff\xd9"  # JPEG's markers


def has_jpeg_blocks(dataset: rasterio.DatasetReader) -> bool:
    """Whether `read_jpeg_blocks` suits a data set, which must be a local file."""
    lines, columns = dataset.block_shapes[0]
    return (
        dataset.driver == "GTiff"
        and dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION") == "YCbCr JPEG"
        and dataset.dtypes == ("uint8",) * 3
        and dataset.interleaving == Interleaving.pixel
        and lines * columns <= LARGEST_BLOCK_PIXELS
    )


def read_jpeg_blocks(dataset: rasterio.DatasetReader, window: Window) -> np.ndarray | None:
    """(H, W, 3) red, green and blue of a data set that `has_jpeg_blocks`, or None if the window is one for GDAL."""
    height, width = dataset.block_shapes[0]
    x1, y1, x2, y2 = window.bounds
    # Tables that the blocks share are stored once, as a JPEG file with no picture.
    tables = bytes.fromhex(dataset.get_tag_item("JPEGTABLES", "TIFF", bidx=1) or "").removesuffix(_END) or _START
    pixels = np.empty((window.height, window.width, 3), np.uint8)
    for left, top in product(range(x1 - x1 % width, x2, width), range(y1 - y1 % height, y2, height)):
        stored = _stored_block(dataset, left // width, top // height)
        decoded = _decode(tables + stored.removeprefix(_START)) if stored.endswith(_END) else None
        # The last strip of a file may be shorter than the others.
        if decoded is None or decoded.shape[1] != width or len(decoded) < min(height, y2 - top):
            return None
        block = Window(left, top, width, min(height, len(decoded)))
        shared = window.intersection(block)
        assert shared is not None
        pixels[shared.slices_in(window)] = decoded[shared.slices_in(block)]
    return pixels


def _stored_block(dataset: rasterio.DatasetReader, column: int, row: int) -> bytes:
    """Empty if it is unwritten, or cannot be read."""
    offset, size = (
        int(dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", bidx=1) or 0) for item in ("OFFSET", "SIZE")
    )
    try:
        with Path(dataset.name).open("rb", buffering=0) as file:
            if offset + size > file.seek(0, os.SEEK_END):
                return b""
            file.seek(offset)
            return file.read(size)
    except OSError:
        return b""


@lru_cache(KEPT_BLOCKS)
def _decode(jpeg: bytes) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        return None
