import pytest
import torch
from models import TINY, tiny_info, tiny_network

from skyspot.errors import SkyspotError
from skyspot.nn.network import Network
from skyspot.nn.transfer import transfer_weights

ANCHORED = TINY.changed({"loss": "yolov7", "head": "coupled"})
LEVELS = 255 * torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def transfer(source_architecture, architecture, classes=("ship", "plane"), bands=3):
    source = tiny_network(tiny_info(architecture=source_architecture))  # knows ship and plane
    network = Network(architecture, len(classes), bands).eval()
    report = transfer_weights(network, classes, source.state_dict(), ("ship", "plane"), source_architecture)
    return source, network, report


@pytest.mark.parametrize("architecture", [TINY, ANCHORED, ANCHORED.changed({"head": "decoupled"})])
def test_classes_are_kept_by_name(architecture):
    source, network, report = transfer(architecture, architecture, ("plane", "car", "ship"))
    (boxes, scores), (new_boxes, new_scores) = (one.decode(one(LEVELS)) for one in (source, network))
    torch.testing.assert_close(new_boxes, boxes)
    torch.testing.assert_close(new_scores[..., [2, 0]], scores)
    assert (report.kept_classes, report.new_classes) == (("plane", "ship"), ("car",))
    assert "100% of the backbone, 100% of the neck" in str(report)
    assert 0.9 < report.shares["heads"] < 1


def test_class_names_may_differ_in_case_and_punctuation():
    source, network, report = transfer(TINY, TINY, ("Plane", "SHIP_"))
    torch.testing.assert_close(network(LEVELS).scores()[..., [1, 0]], source(LEVELS).scores())
    assert (report.kept_classes, report.new_classes) == (("Plane", "SHIP_"), ())


def test_a_name_that_could_mean_two_classes_starts_afresh():
    tensors, network = tiny_network(tiny_info(architecture=TINY)).state_dict(), Network(TINY, 2)
    report = transfer_weights(network, ("SHIP", "Ship"), tensors, ("ship", "Ship"), TINY)
    assert (report.kept_classes, report.new_classes) == (("Ship",), ("SHIP",))


def test_a_new_layer_keeps_its_own_statistics():
    source, network, report = transfer(TINY, TINY.changed({"sfc": True, "skip_connections": True}))
    assert not network.backbone.stages[0].norm.running_mean.any()
    assert network.backbone.stages[1][1].a.norm.running_mean.equal(source.backbone.stages[1][1].a.norm.running_mean)
    assert report.shares["heads"] == 1
    assert 0 < report.shares["backbone"] < 1


def test_levels_are_matched_by_stride():
    source, network, _ = transfer(TINY, TINY.changed({"strides_px": (8, 16)}))
    torch.testing.assert_close(network.heads["8"].state_dict(), source.heads["8"].state_dict())


def test_predictors_start_afresh_between_anchored_and_anchor_free():
    *_, report = transfer(TINY, TINY.changed({"loss": "yolov7"}))
    assert (report.shares["backbone"], report.kept_classes) == (1, ())


@pytest.mark.parametrize("bands", [1, 4])
def test_grey_imagery_gets_the_same_answer_with_other_bands(bands):
    source, network, _ = transfer(TINY, TINY, bands=bands)
    grey = LEVELS[:, :1]
    expected = source(grey.expand(1, 3, 32, 32)).classes
    torch.testing.assert_close(network(grey.expand(1, bands, 32, 32)).classes, expected, atol=1e-3, rtol=0)


def test_an_unrelated_backbone_is_refused():
    with pytest.raises(SkyspotError, match="shares no layer"):
        transfer(TINY, TINY.changed({"backbone": "yolov7"}))
