"""What bands are called, which of them hold data, and how a scene's bands meet a model's."""

import re
from collections.abc import Sequence

import numpy as np

from skyspot.errors import SkyspotError

MAX_BANDS = 16
GREY = ("gray",)
RGB = ("red", "green", "blue")
ALPHA = "alpha"

_SYNONYMS = {"r": "red", "g": "green", "b": "blue", "grey": "gray", "near infrared": "nir", "nearinfrared": "nir"}


def band_name(label: str | None, number: int, count: int) -> str:
    """The name of band `number` (from 1) of `count`, given its description or colour tag.

    A nameless band carries the count, so that the third of four is never taken for the third of eight.
    """
    name = re.sub(r"[\s_-]+", " ", label or "").strip().lower()
    name = _SYNONYMS.get(name, name)
    # TIFF tags the first band as grey in any file that is not RGB.
    if name in ("", "undefined", ALPHA, f"band {number}", f"band{number}") or (name in GREY and count > 1):
        return GREY[0] if count == 1 else f"band {number} of {count}"
    return name


def is_transparency(values: np.ndarray) -> bool:
    """Whether a sample of a band is alpha, and not light: most of what is not transparent is fully opaque.

    The tag alone does not tell, since GDAL marks the fourth of four 8-bit bands as alpha unless told otherwise.
    """
    shown = values[values > 0]
    opaque = (255, 65535, 1) if values.dtype.kind == "f" else (255, 65535)
    return 2 * int(np.isin(shown, opaque).sum()) >= shown.size


def choose_bands(scene_name: str, count: int, alpha: int | None, bands: Sequence[int] | None) -> list[int]:
    """The indices, from 0, of the bands to read: those asked for (from 1), or all but alpha."""
    if bands is None:
        chosen = [index for index in range(count) if index != alpha]
    elif len(bands) and all(1 <= band <= count for band in bands):
        chosen = [band - 1 for band in bands]
    else:
        raise SkyspotError(
            f"{scene_name} has {count} band(s), but --bands asks for {','.join(map(str, bands)) or 'none'}. "
            f"Give numbers from 1 to {count}."
        )
    if len(chosen) > MAX_BANDS:
        raise SkyspotError(
            f"{scene_name} has {len(chosen)} bands to read, and the limit is {MAX_BANDS}. "
            "Pick some with --bands, such as --bands 3,2,1."
        )
    return chosen


def match_bands(needed: Sequence[str], found: Sequence[str], chosen: bool = False) -> list[int] | None:
    """For each needed band, the index of the found band that feeds it; None if that would be a guess."""
    in_order = list(range(len(found)))
    if tuple(needed) == tuple(found) or (chosen and len(needed) == len(found)):
        return in_order
    if all(found.count(name) == 1 for name in needed):
        return [found.index(name) for name in needed]
    if len(found) == 1 and len(needed) == 3 and all(name in RGB or _is_nameless(name) for name in needed):
        return [0, 0, 0]
    if len(needed) == len(found) and all(
        ours == theirs or _is_nameless(ours) or _is_nameless(theirs) for ours, theirs in zip(needed, found, strict=True)
    ):
        return in_order
    return None


def describe_bands(names: Sequence[str]) -> str:
    return f"{len(names)} band{'s' * (len(names) > 1)} ({', '.join(names)})"


def _is_nameless(name: str) -> bool:
    return name in GREY or re.fullmatch(r"band \d+ of \d+", name) is not None
