"""The published parameter counts and GFLOPs, on the meta device."""

from functools import cache

import pytest
import torch

from skyspot.nn.blocks import CTA, CoT
from skyspot.nn.network import Network
from skyspot.nn.size import count_parameters, measure_size
from skyspot.spec.architecture import ARCHITECTURES, Architecture


@cache
def build(name, classes=80, **changes):
    with torch.device("meta"):
        return Network(ARCHITECTURES[name].changed(changes), classes)


@cache
def fused(network):
    return network.fused()


def stage_counts(network):
    neck = network.neck
    stages = [[stage] for stage in network.backbone.stages] + [[neck.pyramid]]
    stages += [[neck.laterals[s], neck.narrows[s], neck.top_down[s]] for s in ("16", "8")]
    stages += [[neck.downs[s], neck.bottom_up[s]] for s in ("16", "32")]
    stages += [[head.body for head in network.heads.values()], [head.predictor for head in network.heads.values()]]
    return [sum(map(count_parameters, parts)) for parts in stages]


# Training and fused, for: stem, C2 to C5, T5, T4, N3 to N5, head, predictors.
STAGES = {
    "yolov7": [
        (56_480, 56_320), (304_640, 303_872), (1_133_824, 1_132_160), (4_528_640, 4_525_312), (7_348_224, 7_344_128),
        (7_609_344, 7_605_760), (1_658_368, 1_656_576), (415_488, 414_592), (1_445_120, 1_443_456),
        (5_773_824, 5_770_496), (6_888_448, 6_194_944), (460_282, 457_725),
    ],
    "yolov7-tiny": [
        (928, 896), (49_664, 49_408), (115_456, 115_072), (460_288, 459_520), (1_838_080, 1_836_544),
        (657_408, 656_384), (206_080, 205_440), (51_840, 51_520), (214_016, 213_504), (854_016, 852_992),
        (1_550_080, 1_549_184), (230_906, 229_245),
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", STAGES)
def test_each_stage(name):
    assert list(zip(stage_counts(build(name)), stage_counts(fused(build(name))), strict=True)) == STAGES[name]


@pytest.mark.parametrize(
    ("name", "expected"),
    [("yolov7", (37_622_682, 36_905_341, 104.511)), ("yolov7-tiny", (6_228_762, 6_219_709, 13.701))],
)
def test_totals_and_gflops(name, expected):
    parameters, parameters_fused, gflops = measure_size(ARCHITECTURES[name], 80)
    assert (parameters, parameters_fused, round(gflops, 3)) == expected


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (5, [37_218_132, 36_501_466, 6_025_812, 6_017_434]),
        (10, [37_245_102, 36_528_391, 6_039_342, 6_030_919]),
        (15, [37_272_072, 36_555_316, 6_052_872, 6_044_404]),
        (20, [37_299_042, 36_582_241, 6_066_402, 6_057_889]),
    ],
)
def test_by_classes(classes, expected):
    networks = [build(name, classes) for name in ("yolov7", "yolov7-tiny")]
    assert [count_parameters(form) for network in networks for form in (network, fused(network))] == expected


@pytest.mark.parametrize(
    ("change", "added"),
    [
        ({"sfc": True}, [-2_304, 5_792]),
        ({"shallow_block": "cta"}, [61_864, 15_592]),
        ({"deep_block": "cot"}, [-26_624, -15_872]),
        ({"skip_connections": True}, [656_128, 82_304]),
        ({"auxiliary": True}, [4_019_553, 981_793]),
        ({"activation": "mish"}, [0, 0]),
    ],
)
def test_what_each_of_zhaos_changes_adds(change, added):
    names = ("yolov7", "yolov7-tiny")
    assert [count_parameters(build(name, 20, **change)) - count_parameters(build(name, 20)) for name in names] == added


def test_zhaos_preset_has_every_change_and_the_auxiliary_network_goes_once_fused():
    assert count_parameters(build("yolov7-improved", 20)) - count_parameters(build("yolov7", 20)) == 4_708_617
    assert count_parameters(fused(build("yolov7-tiny", 20, auxiliary=True))) == 6_057_889


def test_blocks():
    assert count_parameters(CTA(64, Architecture())) == 49_428
    assert [count_parameters(CoT(c, Architecture())) for c in (128, 256, 512)] == [145_152, 577_024, 2_300_928]


@pytest.mark.parametrize(
    ("name", "changes", "stems", "as_printed", "fully_fused", "training"),
    [
        ("yolov7", {"head": "decoupled"}, 344_960, 35.11, 36_819_546, 36_843_514),
        ("yolov7", {"head": "decoupled", "head_block": "cot"}, 3_023_104, 37.67, 39_495_450, 39_520_762),
        ("yolo-dcti", {}, 3_023_104, 37.67, 39_495_450, 39_520_762),
        ("yolo-dcti", {"cot_kernel": 5}, 7_166_208, 41.62, 43_638_554, 43_663_866),
        ("yolo-dcti", {"cot_kernel": 7}, 13_380_864, 47.55, 49_853_210, 49_878_522),
    ],
)
def test_mins_heads(name, changes, stems, as_printed, fully_fused, training):
    network = build(name, 5, **changes)
    assert (count_parameters(network), count_parameters(fused(network))) == (training, fully_fused)
    # The paper leaves the BatchNorms inside CoT unfolded, and its "M" is 2 ** 20.
    as_counted = network if network.architecture.uses_cot else fused(network)
    assert sum(count_parameters(head.stem) for head in as_counted.heads.values()) == stems
    rest = fully_fused - sum(count_parameters(head.stem) for head in fused(network).heads.values())
    assert rest == 30_252_672 + 6_194_944 + 26_970
    assert round((rest + stems) / 2**20, 2) == as_printed
