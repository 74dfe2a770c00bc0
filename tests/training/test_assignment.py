import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from training.predictions import make_raw, make_targets, random_targets

from skyspot.spec.architecture import ARCHITECTURES
from skyspot.training import ota
from skyspot.training.box_overlap import iou
from skyspot.training.task_aligned import assign_task_aligned

TINY, ANCHOR_FREE = ARCHITECTURES["yolov7-tiny"], ARCHITECTURES["skyspot-s"]


def as_set(matches):
    return set(zip(*(field.tolist() for field in matches[:3]), strict=True))


def proposed_places(box, coarse=False):
    """The (stride, column, row) of the cells, and the anchors' sizes, that one box proposes."""
    raw = make_raw(TINY)
    slots = ota.propose(raw.slots, make_targets(raw, box, [[0]]), coarse).slots
    strides = raw.slots.strides[slots]
    cells = torch.cat([strides, raw.slots.centres[slots] // strides], 1)
    return set(map(tuple, cells.tolist())), set(map(tuple, raw.slots.priors[slots].tolist()))


def test_an_object_proposes_its_cell_and_the_nearer_neighbours():
    box = [14, 26, 22, 34]  # 8 px, centred at 2.25, 3.75 cells
    assert proposed_places(box) == ({(8, 2, 3), (8, 1, 3), (8, 2, 4)}, {(10, 13), (16, 30)})
    assert proposed_places(box, coarse=True)[0] == {(8, 2, 3), (8, 1, 3), (8, 3, 3), (8, 2, 2), (8, 2, 4)}


def test_no_neighbour_is_proposed_at_a_cells_centre_or_off_the_map():
    assert proposed_places([16, 16, 24, 24])[0] == {(8, 2, 2)}
    assert proposed_places([0, 0, 6, 6])[0] == {(8, 0, 0)}


def test_an_object_that_fits_no_anchor_gets_its_best():
    assert proposed_places([19.5, 19.5, 20.5, 20.5]) == ({(8, 2, 2)}, {(10, 13)})


def plain_ota(raw, targets, proposed):
    """The rule as it is stated: one image and one object at a time."""
    matches = set()
    for image in proposed.images.unique().tolist():
        pool = proposed.slots[proposed.images == image].unique()
        objects = (targets.labels[image] >= 0).nonzero()[:, 0]
        overlap = iou(targets.boxes[image, objects, None], raw.boxes()[image, pool])
        q = raw.scores()[image, pool].sqrt()
        one_hot = F.one_hot(targets.labels[image, objects], q.shape[1]).float()
        entropy = torch.stack([F.binary_cross_entropy(q, y.expand_as(q), reduction="none").sum(1) for y in one_hot])
        cost = entropy - 3 * (overlap + 1e-8).log()
        claims = {}
        for row in range(len(objects)):
            k = max(1, int(overlap[row].sort(descending=True).values[:10].sum()))
            for column in cost[row].argsort()[:k].tolist():
                claims.setdefault(column, []).append(row)
        for column, rows in claims.items():
            row = rows[0] if len(rows) == 1 else cost[:, column].argmin()
            matches.add((image, int(pool[column]), int(objects[row])))
    return matches


@given(seed=st.integers(0, 999), objects=st.integers(0, 12), pairs_per_chunk=st.sampled_from([1, 1000, 2**20]))
def test_batched_ota_equals_the_plain_rule_in_any_chunks(seed, objects, pairs_per_chunk):
    raw = make_raw(TINY, batch=3, height=64, width=96, spread=0.5)
    targets = random_targets(raw, objects, seed)
    proposed = ota.propose(raw.slots, targets)
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(ota, "PAIRS_PER_CHUNK", pairs_per_chunk)
        assert as_set(ota.assign_ota(raw, raw.boxes(), targets, proposed, 10)) == plain_ota(raw, targets, proposed)


DENSE_IMAGE = """
import resource
from training.predictions import make_raw, make_targets, random_targets
from skyspot.spec.architecture import ARCHITECTURES
from skyspot.training.ota import assign_ota, propose

architecture = ARCHITECTURES["yolov7"]
raw = make_raw(architecture, height=1024, width=1024, classes=15)
drawn = random_targets(raw, 2000)
targets = make_targets(raw, drawn.boxes, drawn.labels.abs())
proposed = propose(raw.slots, targets)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
matches = assign_ota(raw, raw.boxes(), targets, proposed, 10)
print(len(matches.objects.unique()), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in kilobytes on Linux only")
def test_ota_takes_2000_objects_in_well_under_a_gigabyte():
    # A process inherits its parent's peak, so the measuring is left to a grandchild.
    launcher = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]], check=True)"
    printed = subprocess.check_output([sys.executable, "-c", launcher, DENSE_IMAGE], cwd=Path(__file__).parents[1])
    matched, added_kb = map(int, printed.split())
    assert matched > 1000
    assert added_kb < 250_000


def test_an_object_between_cell_centres_gets_its_four_nearest_cells():
    raw = make_raw(ANCHOR_FREE, spread=0)
    matches, quality = assign_task_aligned(raw, raw.boxes(), make_targets(raw, [15, 23, 17, 25], [[0]]))
    assert sorted(raw.slots.centres[matches.slots].tolist()) == [[12, 20], [12, 28], [20, 20], [20, 28]]
    assert (quality > 0.05).all()


def test_an_object_takes_its_ten_best_cells_and_the_best_learns_its_iou():
    raw = make_raw(ANCHOR_FREE, spread=0)
    box = [8, 8, 32, 32]  # holds the centres of 11 cells
    matches, quality = assign_task_aligned(raw, raw.boxes(), make_targets(raw, box, [[0]]))
    assert len(matches.slots) == 10
    assert raw.boxes()[0, matches.slots[quality.argmax()]].tolist() == box
    assert quality.max() == pytest.approx(1)


def test_a_cell_that_two_objects_want_goes_to_the_one_it_overlaps_more():
    raw = make_raw(ANCHOR_FREE, spread=0)
    matches, _ = assign_task_aligned(raw, raw.boxes(), make_targets(raw, [[18, 18, 22, 22], [8, 8, 32, 32]], [[0, 1]]))
    assert (0, 2 * 8 + 2, 1) in as_set(matches)


@given(seed=st.integers(0, 999), objects=st.integers(0, 20))
def test_task_aligned_slots_are_matched_once_and_never_to_padding(seed, objects):
    raw = make_raw(ANCHOR_FREE, batch=2, width=96)
    targets = random_targets(raw, objects, seed)
    matches, quality = assign_task_aligned(raw, raw.boxes(), targets)
    assert len({pair[:2] for pair in as_set(matches)}) == len(quality)
    assert (targets.labels[matches.images, matches.objects] >= 0).all()
    assert ((quality >= 0) & (quality <= 1)).all()


@pytest.mark.parametrize(("side", "finest"), [(39, 8), (41, 16), (79, 16), (81, 32), (250, 32)])
def test_a_level_leaves_large_objects_to_the_coarser_ones(side, finest):
    raw = make_raw(ANCHOR_FREE, height=256, width=256, spread=0)
    box = [128 - side / 2] * 2 + [128 + side / 2] * 2
    raw.classes.detach()[0] -= 20 * raw.slots.strides  # the finer levels are far surer
    matches, _ = assign_task_aligned(raw, raw.boxes(), make_targets(raw, box, [[0]]))
    assert raw.slots.strides[matches.slots].min() == finest


def test_a_long_object_too_thin_to_hold_a_cells_centre_is_still_learnt():
    raw = make_raw(ANCHOR_FREE, height=256, width=256, spread=0)
    matches, _ = assign_task_aligned(raw, raw.boxes(), make_targets(raw, [0, 123, 256, 133], [[0]]))
    assert set(raw.slots.centres[matches.slots, 1].tolist()) == {120, 136}


def test_a_cut_object_learns_its_visible_share_of_a_whole_ones_score():
    raw = make_raw(ANCHOR_FREE, spread=0)
    whole = make_targets(raw, [0, 0, 48, 48], [[0]])
    _, cut = assign_task_aligned(raw, raw.boxes(), replace(whole, visible=torch.tensor([[0.6]])))
    assert cut == pytest.approx(0.6 * assign_task_aligned(raw, raw.boxes(), whole)[1])
