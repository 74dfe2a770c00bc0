import pytest

from skyspot.errors import SkyspotError
from skyspot.spec.architecture import ARCHITECTURES, Architecture, find_architecture


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_presets_survive_json(name):
    assert Architecture.model_validate_json(ARCHITECTURES[name].model_dump_json()) == find_architecture(name)


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(SkyspotError, match="skyspot-s, skyspot-m, yolov7"):
        find_architecture("yolov8")


@pytest.mark.parametrize(
    ("name", "changes", "complaint"),
    [
        ("skyspot-s", {"sfc": True}, "sfc changes YOLOv7's backbone"),
        ("skyspot-s", {"ota": False}, "loss=yolov7"),
        ("skyspot-s", {"strides_px": [8, 32]}, "consecutive"),
        ("skyspot-s", {"strides_px": []}, "consecutive"),
        ("skyspot-s", {"strides_px": [8], "skip_connections": True}, "two levels"),
        ("yolov7", {"local_fusion": True}, "head_block=cot"),
        ("yolov7", {"anchors": [[10, 10]]}, "needs 9"),
        ("yolo-dcti", {"cot_kernel": 4}, "3, 5 or 7"),
    ],
)
def test_senseless_settings_are_refused(name, changes, complaint):
    with pytest.raises(SkyspotError, match=complaint):
        ARCHITECTURES[name].changed(changes)


def test_gains_follow_the_loss_unless_given():
    assert ARCHITECTURES["yolov7"].gains == (0.05, 0.7, 0.3)
    assert ARCHITECTURES["yolov7-tiny"].gains == (0.05, 1.0, 0.5)
    assert ARCHITECTURES["yolov7-tiny"].changed({"loss": "zhao", "class_gain": 0}).gains == (0.2, 0.05, 0)


def test_anchors_follow_the_strides_unless_given():
    assert ARCHITECTURES["yolov7"].changed({"strides_px": [16]}).anchors_px == ((36, 75), (76, 55), (72, 146))
    assert ARCHITECTURES["skyspot-s"].anchors_px == ()
