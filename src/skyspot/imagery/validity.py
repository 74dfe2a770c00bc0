"""Which pixels hold data."""

from functools import reduce

import numpy as np


def all_of(*masks: np.ndarray | None) -> np.ndarray | None:
    """The pixels that are valid in every (H, W) mask. None stands for all valid."""
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_and, present) if present else None


def finite(pixels: np.ndarray) -> np.ndarray | None:
    """The pixels of (H, W, bands) with no NaN or infinity in any band."""
    if pixels.dtype.kind != "f":
        return None
    return all_of(*np.isfinite(pixels).transpose(2, 0, 1))


def not_nodata(pixels: np.ndarray, nodata: float) -> np.ndarray:
    """The pixels of (H, W, bands) that a nodata value leaves valid.

    Real pixels reach 0, or an unsigned type's top, in some bands, so such a value counts only where every band has it.
    Any other, such as -9999, is no measurement, and spoils a pixel from one band.
    """
    with np.errstate(over="ignore"):
        differs = pixels != (int(nodata) if pixels.dtype.kind != "f" and nodata.is_integer() else nodata)
    combine = np.logical_or if is_also_a_value(nodata, pixels.dtype) else np.logical_and
    return reduce(combine, differs.transpose(2, 0, 1))


def is_also_a_value(nodata: float, dtype: np.dtype) -> bool:
    return nodata == 0 or dtype.kind == "u"
