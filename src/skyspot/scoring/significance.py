"""Whether one model's per-class scores differ from another's by more than they vary."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from skyspot.errors import SkyspotError


def paired_t_test(a: Sequence[float | None], b: Sequence[float | None]) -> tuple[float, float]:
    """Student's t of `a` − `b` and its two-sided p, as in Table 7 of Zhao et al. (2024).

    The classes are the samples, so the test says nothing of how runs vary. A class that either side has no score for
    (None or NaN) is left out. With fewer than two left, both results are NaN.
    """
    if len(a) != len(b):
        raise SkyspotError(f"A paired test needs two values for each class, but got lists of {len(a)} and {len(b)}.")
    differences = np.array(a, float) - np.array(b, float)
    differences = differences[~np.isnan(differences)]
    if len(differences) < 2:
        return math.nan, math.nan
    if not differences.any():
        return 0.0, 1.0
    mean, error = differences.mean(), differences.std(ddof=1) / math.sqrt(len(differences))
    t = float(mean / error) if error else math.copysign(math.inf, mean)
    return t, float(2 * stdtr(len(differences) - 1, -abs(t)))
