"""Signs that a results file lacks its faint detections, which lowers AP through no fault of the model."""

from collections.abc import Iterator, Sequence

import numpy as np

from skyspot.geometry import Detections
from skyspot.scoring.protocols import Protocol

_HIGHEST_USUAL_FLOOR = 0.06  # benchmark results are commonly written down to a score of 0.05 or less
_CAP_STEP = 50  # tools cap at round numbers: 100, 300, 500


def signs_of_cutting(found: Sequence[Detections], protocol: Protocol) -> Iterator[str]:
    """Sentences about a file's detections, one table for each image, to follow the file's name."""
    scores = Detections.concatenate(found).scores
    if not len(scores):
        yield "has no detections on the images scored. If it is for other images, name them with --split."
    elif len(scores) > 1 and scores.min() == scores.max():
        yield "gives every detection the same score, so AP depends on their order. Go by precision, recall and F1."
    elif scores.min() > _HIGHEST_USUAL_FLOOR:
        yield (
            f"looks cut: its lowest score is {scores.min():.3g}, so the precision-recall curve stops early and AP may "
            "be too low. Write it again with a low threshold, such as --min-score 0.001."
        )

    counts = [len(objects) for objects in found]
    most = max(counts, default=0)
    if most and most % _CAP_STEP == 0 and most < (protocol.max_detections or np.inf) and counts.count(most) > 1:
        yield (
            f"looks cut: {counts.count(most):,} images have exactly {most} detections and none has more, so AP may be "
            "too low in dense scenes. Write it again without that cap."
        )
