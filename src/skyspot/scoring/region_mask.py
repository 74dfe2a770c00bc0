"""VisDrone's way with ignore regions: paint them into a mask, and remove what lies half under it."""

import numpy as np

from skyspot.geometry import NO_CLASS, Detections, Flag


def outside_regions(truth: Detections, found: Detections, size: tuple[int, int]) -> tuple[Detections, Detections]:
    """The labels and detections of one image, `size` (width, height), that the official toolkit goes on to match."""
    classless = truth.labels == NO_CLASS
    # VisDrone's category "others" has further flags. It plays no part: a detection on it is a false alarm.
    regions = truth[classless & (truth.flags == Flag.IGNORE_REGION)]
    truth = truth[~classless]
    if not len(regions):
        return truth, found
    starts, sizes = _whole_pixels(regions)
    # The toolkit paints both ends of a 1-based range, which adds a pixel at the top and left.
    painted = np.hstack([starts - 1, np.minimum(starts + sizes, size)])
    return truth[~_half_covered(truth, painted, size)], found[~_half_covered(found, painted, size)]


def _whole_pixels(objects: Detections) -> tuple[np.ndarray, np.ndarray]:
    """(N, 2) x, y and (N, 2) width, height, rounded with halves upwards and raised to at least 1."""
    starts, sizes = np.maximum(np.floor(np.array([objects.boxes[:, :2], objects.sizes]) + 0.5), 1)
    return starts, sizes


def _half_covered(objects: Detections, painted: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(N,) whether the union of the (R, 4) painted boxes covers half of each object."""
    starts, sizes = _whole_pixels(objects)
    starts = np.minimum(starts, size)
    # The boxes' edges cut the image into cells that are wholly painted or not, so no mask of pixels is needed.
    lengths, spanned = [], []
    for axis in (0, 1):
        edges = np.unique(painted[:, [axis, axis + 2]])
        low, high = starts[:, [axis]], (starts + sizes)[:, [axis]]
        lengths.append(np.diff(edges.clip(low, high), axis=1))
        spanned.append((painted[:, [axis]] <= edges[:-1]) & (edges[1:] <= painted[:, [axis + 2]]))
    cells = spanned[0].T @ spanned[1]
    return ((lengths[0] @ cells) * lengths[1]).sum(axis=1) >= sizes.prod(axis=1) / 2
