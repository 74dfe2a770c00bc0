"""Find the background that a network takes for objects, so that later crops can show it.

Most background is easy, and a crop that falls anywhere teaches little. Looking costs under half of what learning does.
"""

from collections.abc import Sequence

import numpy as np

from skyspot.geometry import Detections, intersections
from skyspot.geometry.suppression import suppress
from skyspot.inference.finder import Finder
from skyspot.inference.plan import plan_windows
from skyspot.sampling.store import Store
from skyspot.spec.settings import FalseAlarm

SEARCH_AT = (0.2, 0.45, 0.7)
"""The shares of the run after which a search is made."""
SEARCHED_SHARE = 0.035
"""Each search covers this share of the pixels that the whole run learns from, or else all the ground."""
WINDOW_PX = 768
LEAST_SCORE, SUSPECT_SCORE = 0.2, 0.5
MOST_ON_LABELS = 0.4  # a box that lies more on labels is a poor view of an object, not background
SAME_PLACE_IOU = 0.3
MOST_KEPT = 5000


def search_for_false_alarms(
    finder: Finder, store: Store, earlier: Sequence[FalseAlarm], pixels: float, rng: np.random.Generator
) -> list[FalseAlarm]:
    """Look at about `pixels` of the training ground, in a random order. Elsewhere, the `earlier` alarms stand."""
    windows = [
        (index, np.add(window.bounds, (x1, y1, x1, y1)))
        for index, (x1, y1, x2, y2) in enumerate(store.extents.tolist())
        for row in plan_windows(x2 - x1, y2 - y1, WINDOW_PX, overlap_px=0)
        for window in row
    ]
    by_image: dict[int, list[FalseAlarm]] = {}
    for alarm in earlier:
        by_image.setdefault(alarm.image, []).append(alarm)
    for turn in rng.permutation(len(windows)):
        index, bounds = windows[turn]
        elsewhere = [alarm for alarm in by_image.get(index, []) if not intersections(np.array(alarm.box), bounds)]
        by_image[index] = elsewhere + _look(finder, store, index, bounds)
        if (pixels := pixels - np.prod(bounds[2:] - bounds[:2])) <= 0:
            break
    alarms = [alarm for alarms in by_image.values() for alarm in alarms]
    return sorted(alarms, key=lambda alarm: -alarm.weight)[:MOST_KEPT]


def _look(finder: Finder, store: Store, index: int, bounds: np.ndarray) -> list[FalseAlarm]:
    tile = store.read(index, bounds)
    if tile.valid is not None and not tile.valid.any():
        return []
    found = finder.predict(tile.pixels, LEAST_SCORE)
    found = suppress(Detections(found.boxes, found.scores), SAME_PLACE_IOU)
    if tile.valid is not None:
        x, y = found.centers.astype(int).clip(0, (tile.window.width - 1, tile.window.height - 1)).T
        found = found[tile.valid[y, x]]
    found = found.moved(offset=bounds[:2])
    labelled = intersections(found.boxes[:, None], store.labels.boxes[store.rows_in(index, bounds)]).sum(axis=1)
    found = found[labelled < MOST_ON_LABELS * found.areas]
    # A confident alarm costs far more precision than a faint one. The most confident are often unlabelled objects.
    weights = np.square(found.scores.clip(max=SUSPECT_SCORE) - 0.9 * LEAST_SCORE).tolist()
    boxes = found.boxes.round(1).tolist()
    return [FalseAlarm(index, tuple(box), weight) for box, weight in zip(boxes, weights, strict=True)]
