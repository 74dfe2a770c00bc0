"""What a model knows of its input, and how that is learned from the training scenes."""

import logging
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.imagery.bands import describe_bands, match_bands
from skyspot.imagery.scene import Scene
from skyspot.imagery.statistics import sample_values, value_range

log = logging.getLogger(__name__)

GSD_TOLERANCE = 1.25
"""A scene within this factor of the model's ground resolution is scanned as it is. Training zooms further than that."""

_SAMPLED_SCENES = 64
_VALUES_PER_SCENE = 20_000

_Bands = tuple[tuple[str, ...], bool]  # their names, and whether the user chose them


@dataclass(frozen=True)
class InputProfile:
    """The imagery that a model was trained on."""

    band_names: tuple[str, ...]
    dtype: str
    low: tuple[float, ...]  # for each band, the stored value that becomes level 0
    high: tuple[float, ...]  # and the one that becomes level 255
    scale: float = 1.0  # working pixels per pixel at `gsd_m`, or per scene pixel where that is unknown
    gsd_m: float | None = None  # the ground resolution that training scenes were brought to
    gsd_range_m: tuple[float, float] | None = None  # scenes outside this range are resampled to `gsd_m`


def value_type(dtype: np.dtype | str) -> str:
    """The name of a type of values. Floats of any width are one type, since the width says nothing of their range."""
    return "float32" if np.dtype(dtype).kind == "f" else np.dtype(dtype).name


def fit_input(scenes: Iterable[Scene]) -> InputProfile:
    """Choose bands, scaling and ground resolution for a set of scenes, each of which is used before the next is drawn.

    No pixel of an 8-bit scene is read. Of other types, a sample of pixels is read from a sample of scenes.
    """
    layouts: Counter[_Bands] = Counter()
    examples: dict[_Bands, str] = {}
    types: Counter[str] = Counter()
    samples: dict[str, dict[int, tuple[_Bands, np.ndarray]]] = defaultdict(dict)
    resolutions = []
    random = np.random.default_rng(0)
    for scene in scenes:
        layout, kind = (scene.band_names, scene.bands_chosen), value_type(scene.dtype)
        layouts[layout] += 1
        types[kind] += 1
        examples.setdefault(layout, scene.header.name)
        if scene.header.pixel_size_m is not None:
            resolutions.append(math.sqrt(math.prod(scene.header.pixel_size_m)))
        # A reservoir: every scene has the same chance, and most of a large set is never decoded.
        slot = types[kind] - 1 if types[kind] <= _SAMPLED_SCENES else int(random.integers(types[kind]))
        if kind != "uint8" and slot < _SAMPLED_SCENES:
            samples[kind][slot] = layout, sample_values(scene, _VALUES_PER_SCENE)
    if not layouts:
        raise SkyspotError("There are no images to train on. Check the data set and its split.")

    names = _shared_bands(layouts, examples)
    dtype = types.most_common(1)[0][0]
    if len(types) > 1:
        log.warning("The images mix value types (%s). Those that are not %s are stretched.", ", ".join(types), dtype)
    if dtype == "uint8":
        low, high = np.zeros(len(names)), np.full(len(names), 255.0)
    else:
        values = np.concatenate([sample[:, match_bands(names, *layout)] for layout, sample in samples[dtype].values()])
        if not len(values):
            raise SkyspotError(f"{', '.join(examples.values())}: no pixel is valid. Check the nodata value and mask.")
        low, high = value_range(values)
    gsd_m = _shared_resolution(resolutions)
    if gsd_m and (unknown := types.total() - len(resolutions)):
        log.warning(
            "Images that state no resolution (%d) are taken to be at %.3g m; --gsd gives another.", unknown, gsd_m
        )
    gsd_range_m = None if gsd_m is None else (gsd_m / GSD_TOLERANCE, gsd_m * GSD_TOLERANCE)
    return InputProfile(names, dtype, tuple(low.tolist()), tuple(high.tolist()), 1.0, gsd_m, gsd_range_m)


def _shared_bands(layouts: Counter[_Bands], examples: dict[_Bands, str]) -> tuple[str, ...]:
    """The commonest set of bands that every scene can feed: colour, where grey and colour images are mixed."""
    for (names, _), _count in layouts.most_common():
        if all(match_bands(names, *layout) is not None for layout in layouts):
            if len(layouts) > 1:
                drops_bands = any(len(others) > len(names) for others, _ in layouts)
                notify = log.warning if drops_bands else log.info
                notify("The images differ in their bands. All are read as %s.", describe_bands(names))
            return names
    listed = "; ".join(f"{examples[layout]} has {describe_bands(layout[0])}" for layout, _ in layouts.most_common(4))
    raise SkyspotError(f"The images do not share their bands: {listed}. Pick the same ones from each with --bands.")


def _shared_resolution(resolutions: list[float]) -> float | None:
    if not resolutions:
        return None
    gsd_m = statistics.median_low(resolutions)
    if max(resolutions) > 1.01 * min(resolutions):
        log.info("Scenes of %.3g to %.3g m per pixel are brought to %.3g m.", min(resolutions), max(resolutions), gsd_m)
    return gsd_m
