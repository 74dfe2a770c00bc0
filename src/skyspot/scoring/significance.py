"""Whether one model's scores differ from another's by more than they vary."""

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
    return _t_and_p(differences.mean(), differences.var(ddof=1) / len(differences), len(differences) - 1)


def welch_t_test(a: Sequence[float], b: Sequence[float]) -> tuple[float, float]:
    """Welch's t of mean `a` − mean `b` and its two-sided p, for independent runs; NaN if either has fewer than two."""
    if min(len(a), len(b)) < 2:
        return math.nan, math.nan
    variances = np.array([np.var(runs, ddof=1) / len(runs) for runs in (a, b)])
    spread = (variances**2 / (len(a) - 1, len(b) - 1)).sum()
    return _t_and_p(float(np.mean(a) - np.mean(b)), variances.sum(), variances.sum() ** 2 / spread if spread else 1)


def _t_and_p(difference: float, variance: float, degrees_of_freedom: float) -> tuple[float, float]:
    if not difference:
        return 0.0, 1.0
    t = float(difference / math.sqrt(variance)) if variance else math.copysign(math.inf, difference)
    return t, float(2 * stdtr(degrees_of_freedom, -abs(t)))
