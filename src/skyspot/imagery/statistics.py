"""The range of a scene's values, from a sample of its valid pixels."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from skyspot.imagery.raster import Raster, Tile
from skyspot.imagery.windows import Window

PERCENTILES = (0.1, 99.9)

_PATCH_WIDTH, _PATCH_HEIGHT = 512, 64
_PATCHES, _PATCHES_PER_ROW = 128, 4


def sample_values(scene: Raster, most: int) -> np.ndarray:
    """About `most` valid pixels at most, as (N, bands) float64, with each band's extremes among them.

    The sample depends on the pixels alone, not on the run or on how the file is laid out.
    """
    small = scene.width * scene.height <= _PATCHES * _PATCH_WIDTH * _PATCH_HEIGHT
    parts = [_valid_values(scene.read())] if small else list(islice(_patches(scene), _PATCHES))
    values = np.concatenate(parts) if parts else np.empty((0, len(scene.band_names)))
    if not len(values):
        return values.astype(np.float64)
    extremes = _extremes(values)
    if not small and (extremes[0] == extremes[1]).all():  # Small objects on a flat ground escape a sample.
        pieces = (_valid_values(scene.read(piece)) for piece in scene.pieces(scene.extent) if not scene.is_empty(piece))
        extremes = _extremes(np.concatenate([_extremes(piece) for piece in pieces if len(piece)]))
    if len(values) > most:
        values = values[np.random.default_rng(0).integers(len(values), size=most)]
    return np.concatenate([values, extremes]).astype(np.float64)


def value_range(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each band of (N, bands), the values that become levels 0 and 255."""
    if not len(values):
        return np.zeros(values.shape[1]), np.ones(values.shape[1])
    low, high = np.percentile(values, PERCENTILES, axis=0, method="nearest")
    low, high = np.where(low < high, (low, high), _extremes(values))
    return low, np.where(low < high, high, low + np.maximum(1, np.abs(low)))


def _patches(scene: Raster) -> Iterator[np.ndarray]:
    """Valid values from patches all over the scene. Several share a row, since a striped file decodes all of it."""
    random = np.random.default_rng(0)
    per_row = max(_PATCHES_PER_ROW, _PATCHES * _PATCH_HEIGHT // scene.height)
    rows = list(scene.extent.split(scene.width, _PATCH_HEIGHT))
    for row in (rows[index] for index in random.permutation(len(rows))):
        xs = random.permutation(range(0, scene.width, _PATCH_WIDTH)).tolist()
        if not scene.is_empty(row):
            windows = (Window(x, row.y, min(_PATCH_WIDTH, scene.width - x), row.height) for x in xs)
            yield from islice(filter(len, (_valid_values(scene.read(window)) for window in windows)), per_row)


def _valid_values(tile: Tile) -> np.ndarray:
    return tile.pixels.reshape(-1, tile.pixels.shape[2]) if tile.valid is None else tile.pixels[tile.valid]


def _extremes(values: np.ndarray) -> np.ndarray:
    return np.array([(band.min(), band.max()) for band in values.T]).T
