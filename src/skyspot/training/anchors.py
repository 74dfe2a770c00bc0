"""Fit anchors to the sizes of a data set's objects, as YOLOv7 does: k-means, then random refinement."""

import logging

import numpy as np
import torch
from torch import Tensor

from skyspot.spec.architecture import Architecture

log = logging.getLogger(__name__)

LEAST_FIT = 1 / 4  # a slot cannot predict a box over 4 times its anchor
GOOD_RECALL = 0.98
LEAST_SIDE_PX = 2.0
K_MEANS_STARTS = 30
REFINING_ROUNDS = 1000
SAMPLE_SIZE = 2000  # enough to place a dozen anchors; keeps the time the same for any data set


def anchor_fit(sizes: Tensor, anchors: Tensor) -> Tensor:
    """(N, A) min(w/aw, aw/w, h/ah, ah/h), for (N, 2) and (A, 2) widths and heights."""
    ratio = sizes[:, None] / anchors
    return torch.minimum(ratio, 1 / ratio).amin(2)


def fit_anchors(sizes_px: np.ndarray, architecture: Architecture, force: bool = False) -> Architecture:
    """The architecture with anchors that suit these objects. An anchor-free one comes back as it is.

    Args:
        sizes_px: (N, 2) width and height in working pixels.
        force: Refit even where the present anchors can reach 98% of the objects.
    """
    if not architecture.anchored or not len(sizes_px):
        return architecture
    sizes = np.asarray(sizes_px, dtype=np.float32)
    fit = _best_fit(sizes, np.array(architecture.anchors_px))
    large_enough = sizes[sizes.max(1) >= LEAST_SIDE_PX]
    verb = "Kept"
    if (force or _recall(fit) < GOOD_RECALL) and len(large_enough):
        anchors = _search(large_enough, len(architecture.anchors_px), np.random.default_rng(0))
        new_fit = _best_fit(sizes, anchors)
        if _recall(new_fit) > _recall(fit) or (force and _fitness(new_fit) > _fitness(fit)):
            architecture, fit, verb = architecture.changed({"anchors": anchors.tolist()}), new_fit, "Fitted"
    listed = ", ".join(f"{width:g}x{height:g}" for width, height in architecture.anchors_px)
    log.info("%s the anchors %s: best possible recall %.3f, mean fit %.2f.", verb, listed, _recall(fit), fit.mean())
    if misfits := int((fit <= LEAST_FIT).sum()):
        log.warning("%d of %d objects fit no anchor; each will train on its nearest one.", misfits, len(fit))
    return architecture


def _best_fit(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    return anchor_fit(torch.tensor(sizes), torch.tensor(anchors, dtype=torch.float32)).amax(1).numpy()


def _recall(fit: np.ndarray) -> float:
    return float((fit > LEAST_FIT).mean())


def _fitness(fit: np.ndarray) -> float:
    return float((fit * (fit > LEAST_FIT)).mean())


def _search(sizes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, 2) anchors in order of area."""
    sizes = random.permutation(sizes)[:SAMPLE_SIZE]
    anchors = _k_means(sizes, count, random).clip(min=LEAST_SIDE_PX)
    log_widths, log_heights = np.log(sizes.clip(min=1e-3)).T.copy()

    def fitness(anchors: np.ndarray) -> float:
        # `anchor_fit` in logarithms, which makes the thousand rounds ten times as quick.
        logs = np.log(anchors, dtype=np.float32)
        gaps = np.maximum(np.abs(log_widths - logs[:, :1]), np.abs(log_heights - logs[:, 1:]))
        return _fitness(np.exp(-gaps.min(0)))

    shape = (REFINING_ROUNDS, count, 2)
    steps = 0.1 * random.random((REFINING_ROUNDS, 1, 1)) * random.normal(size=shape) * (random.random(shape) < 0.9)
    best = fitness(anchors)
    for factors in (1 + steps).clip(0.3, 3):
        trial = (anchors * factors).clip(min=LEAST_SIDE_PX)
        if (score := fitness(trial)) > best:
            anchors, best = trial, score
    return anchors[anchors.prod(1).argsort()].round(1)


def _k_means(sizes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    from scipy.cluster.vq import kmeans

    deviation = sizes.std(0).clip(min=1e-3)
    found, _ = kmeans(sizes / deviation, min(count, len(sizes)), iter=K_MEANS_STARTS, thresh=1e-3, rng=random)
    # Few distinct sizes give fewer centres than asked for; repeats fill the rest.
    return np.resize(found * deviation, (count, 2)).astype(np.float64)
