"""Each protocol against a reference: pycocotools, or the published rules followed one detection at a time."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from skyspot.geometry import NO_CLASS, Detections, Flag, boxes_around
from skyspot.geometry.polygons import rectangle_corners
from skyspot.scoring.protocols import PROTOCOLS, choose_protocol
from skyspot.scoring.region_mask import outside_regions
from skyspot.scoring.scores import score

CLASSES = ["a", "b", "c"]
seeds = st.integers(0, 2**32 - 1)


def coarse_scenes(seed, flag, images=3, most=12):
    """Boxes on a coarse grid with few distinct scores, so that overlaps, areas and scores often tie."""
    rng = np.random.default_rng(seed)
    step = rng.choice([1, 8, 16, 32])

    def table(count):
        corners = rng.integers(-1, 3, (count, 2))
        boxes = np.hstack([corners, corners + rng.integers(1, 6, (count, 2))]) * step
        return Detections(boxes, rng.integers(1, 9, count) / 8, rng.integers(2, size=count))

    truth = [table(rng.integers(image == 0, most)) for image in range(images)]
    truth = [labels.replace(flags=flag * (rng.random(len(labels)) < 0.2)) for labels in truth]
    return truth, [table(rng.integers(image == 0, 3 * most)) for image in range(images)]


def pycocotools_evaluation(truth, found, cap=100):
    def rows(tables):
        return [
            {
                "image_id": image,
                "category_id": int(table.labels[i]),
                "bbox": [*table.boxes[i, :2].tolist(), *table.sizes[i].tolist()],
                "area": table.areas[i],
                "score": table.scores[i],
                "iscrowd": int(table.flags[i] == Flag.CROWD),
            }
            for image, table in enumerate(tables)
            for i in range(len(table))
        ]

    labels = COCO()
    labels.dataset = {
        "images": [{"id": image} for image in range(len(truth))],
        "categories": [{"id": label} for label in range(len(CLASSES))],
        "annotations": [row | {"id": number} for number, row in enumerate(rows(truth), 1)],
    }
    labels.createIndex()
    evaluation = COCOeval(labels, labels.loadRes(rows(found)), "bbox")
    evaluation.params.maxDets = [1, 10, cap]
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation


@given(seeds, st.sampled_from([1, 0.6]))
def test_cocos_twelve_numbers_equal_pycocotools(seed, mask_share):
    truth, found = coarse_scenes(seed, Flag.CROWD)
    truth = [labels.replace(areas=labels.areas * mask_share) for labels in truth]
    ours = score(truth, found, CLASSES, PROTOCOLS["coco"]).official
    np.testing.assert_allclose(list(ours.values()), pycocotools_evaluation(truth, found).stats, atol=1e-9)


@pytest.fixture(scope="module")
def dense_scene():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 300, (150, 2))
    boxes = np.hstack([corners, corners + rng.uniform(5, 60, (150, 2))])
    truth = Detections(boxes, flags=Flag.CROWD * (np.arange(150) < 3))
    return [truth], [Detections(np.tile(boxes, (2, 1)) + rng.normal(0, 1, (300, 4)), rng.random(300).round(1))]


def test_tied_scores_a_crowd_and_over_100_objects_equal_pycocotools(dense_scene):
    ours = score(*dense_scene, CLASSES, PROTOCOLS["coco"])
    assert ours.matcher.over_cap == 200
    np.testing.assert_allclose(list(ours.official.values()), pycocotools_evaluation(*dense_scene).stats, atol=1e-9)


def test_the_default_is_pycocotools_with_no_cap(dense_scene):
    precision = pycocotools_evaluation(*dense_scene, cap=1000).eval["precision"][:, :, 0, 0, -1]
    ours = score(*dense_scene, CLASSES)
    assert (ours.map50, ours.map) == pytest.approx((precision[0].mean(), precision.mean()), abs=1e-9)


def sequential_ap(truth, found, label, shapes, judge, objects, eleven_points):
    """AP of one class, where `judge(shape, shapes, flags, taken)` says "hit", "false" or "discard"."""
    outcomes = []
    for labels, detections in zip(truth, found, strict=True):
        labels, detections, taken = labels[labels.labels == label], detections[detections.labels == label], set()
        detections = detections[np.argsort(-detections.scores, kind="stable")]
        outlines = shapes(labels)
        for confidence, shape in zip(detections.scores, shapes(detections), strict=True):
            outcomes.append((confidence, judge(shape, outlines, labels.flags, taken)))
    hits = np.cumsum([kind == "hit" for _, kind in sorted(outcomes, key=lambda o: -o[0]) if kind != "discard"])
    precision, recall = hits / np.arange(1, len(hits) + 1), hits / objects
    if eleven_points:
        return np.mean([precision[recall >= i * 0.1].max(initial=0) for i in range(11)])
    return sum(rise * precision[i:].max() for i, rise in enumerate(np.diff(recall, prepend=0)))


def overlaps(shape, others, crowd=False):
    shared = shapely.area(shapely.intersection(shape, others))
    return shared / np.where(crowd, shape.area, shape.area + shapely.area(others) - shared)


def best_only(shape, others, flags, taken):
    ious = overlaps(shape, others)
    if not len(ious) or ious.max() <= 0.5:
        return "false"
    best = ious.argmax()
    outcome = "discard" if flags[best] else "false" if best in taken else "hit"
    taken.add(best)
    return outcome


def assert_best_only(truth, found, protocol, shapes):
    ours, labels = score(truth, found, CLASSES, protocol), Detections.concatenate(truth)
    for label, name in enumerate(CLASSES):
        objects = np.sum((labels.labels == label) & (labels.flags == 0))
        eleven = protocol.name != "voc12"
        expected = sequential_ap(truth, found, label, shapes, best_only, objects, eleven) if objects else None
        assert ours.classes[name].ap50 == pytest.approx(expected, abs=1e-9)


@given(seeds, st.sampled_from(["voc07", "voc12", "dota"]))
def test_upright_best_only_protocols_follow_their_rules(seed, name):
    truth, found = coarse_scenes(seed, Flag.DIFFICULT, most=8)
    assert_best_only(
        truth, found, PROTOCOLS[name], lambda table: shapely.box(*(table.boxes + np.array([0, 0, 1, 1])).T)
    )


@given(seeds)
def test_dota_task_1_follows_its_rules(seed):
    rng = np.random.default_rng(seed)
    rectangles = rng.uniform([0, 0, 20, 5, 0], [60, 60, 50, 20, np.pi], (12, 5))
    labels = rng.integers(2, size=12)
    corners = rectangle_corners(rectangles)
    seen = rectangle_corners(np.tile(rectangles, (2, 1)) + rng.normal(0, [2, 2, 2, 1, 0.15], (24, 5)))
    truth = Detections(boxes_around(corners), labels=labels, corners=corners, flags=rng.random(12) < 0.2)
    found = Detections(boxes_around(seen), rng.random(24), np.tile(labels, 2), corners=seen)
    assert_best_only(
        [truth], [found], choose_protocol("dota", oriented=True), lambda table: shapely.polygons(table.corners)
    )


@given(seeds)
def test_visdrone_follows_its_rules(seed):
    truth, found = coarse_scenes(seed, Flag.CROWD, most=5)

    def best_free(threshold):
        def judge(shape, others, flags, taken):
            ious = overlaps(shape, others, flags != 0)
            free = [(iou, i) for i, iou in enumerate(ious) if iou >= threshold and not flags[i] and i not in taken]
            if free:
                taken.add(max(free)[1])
                return "hit"
            return "discard" if (ious[flags != 0] >= threshold).any() else "false"

        return judge

    def ap(label, threshold):
        objects = sum(np.sum(labels.labels == label) for labels in truth)
        return sequential_ap(
            truth, found, label, lambda t: shapely.box(*t.boxes.T), best_free(threshold), objects, False
        )

    weights = {label: count for label in (0, 1) if (count := sum(label in labels.labels for labels in truth))}
    ours = score(truth, found, CLASSES, PROTOCOLS["visdrone"], image_sizes=[(300, 300)] * 3)
    for key, threshold in (("ap50", 0.5), ("ap75", 0.75)):
        expected = np.average([ap(label, threshold) for label in weights], weights=list(weights.values()))
        assert ours.official[key] == pytest.approx(expected, abs=1e-9)


@given(seeds)
def test_visdrone_regions_remove_what_a_painted_mask_would(seed):
    rng, (width, height) = np.random.default_rng(seed), (40, 30)
    regions = np.hstack([rng.integers(0, 45, (5, 2)), rng.integers(0, 25, (5, 2))])
    candidates = np.hstack([rng.integers(-6, 90, (80, 2)), rng.integers(0, 24, (80, 2))]) / 2

    mask = np.zeros((height + 1, width + 1), bool)  # indexed from 1
    for x, y, w, h in np.maximum(regions, 1):
        mask[y : y + h + 1, x : x + w + 1] = True
    kept = []
    for x, y, w, h in np.maximum(np.floor(candidates + 0.5), 1).astype(int):
        x, y = min(x, width), min(y, height)
        kept.append(mask[y + 1 : y + h + 1, x + 1 : x + w + 1].sum() < w * h / 2)

    regions, candidates = (np.hstack([b[:, :2], b[:, :2] + b[:, 2:]]) for b in (regions, candidates))
    ignored = Detections(regions, labels=[NO_CLASS] * 5, flags=[Flag.IGNORE_REGION] * 5)
    objects = Detections(candidates)
    for remaining in outside_regions(Detections.concatenate([ignored, objects]), objects, (width, height)):
        np.testing.assert_array_equal(remaining.boxes, candidates[kept])
