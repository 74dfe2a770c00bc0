import math

import huggingface_hub
import pytest
import timm
import torch
from models import tiny_info
from safetensors.torch import save_file

from skyspot.errors import SkyspotError
from skyspot.nn.export import export_onnx
from skyspot.nn.network import Network
from skyspot.nn.slots import RawOutput, lay_out_slots, level_priors
from skyspot.spec.architecture import ARCHITECTURES, MIN_CHANGES, Architecture
from skyspot.training.criterion import build_criterion
from skyspot.training.targets import Targets

SMALL = Architecture(backbone="test_resnet", neck_width=16)
VARIANTS = ARCHITECTURES | {
    "stride 4 and no stride 32": SMALL.changed({"strides_px": (4, 8, 16), "neck_block": "none"}),
    "mobilenet without its last stage": SMALL.changed({"backbone": "mobilenetv4_conv_small", "strides_px": (8, 16)}),
    "Min's head on timm": SMALL.changed(MIN_CHANGES | {"cot_form": "global", "cot_kernel": 5}),
    "Zhao's neck on timm": SMALL.changed({"skip_connections": True, "auxiliary": True, "box_loss": "mpdiou"}),
    "YOLOv7 on timm": SMALL.changed(
        {"neck": "yolov7", "head": "coupled", "loss": "zhao", "strides_px": (4, 8, 16, 32)}
    ),
}


@torch.no_grad()
def settled_network(architecture):
    """BatchNorms as training leaves them. At their starting values a deep network magnifies rounding a thousandfold."""
    torch.manual_seed(0)
    network = Network(architecture, 2).to(memory_format=torch.channels_last)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.uniform_(0.3, 0.7)
            layer.bias.uniform_(0, 1)
    network(255 * torch.rand(2, 3, 96, 96))
    return network.eval()


@pytest.mark.parametrize("name", VARIANTS)
def test_trains_a_step_fuses_and_exports_at_another_size(name, tmp_path):
    info = tiny_info(architecture=VARIANTS[name])
    network = settled_network(info.architecture)
    levels = 255 * torch.rand(2, 3, 96, 64, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        fused = network.fused()
        (boxes, scores), (fused_boxes, fused_scores) = (form.decode(form(levels)) for form in (network, fused))
    torch.testing.assert_close(fused_boxes, boxes, atol=0.01, rtol=1e-3)
    torch.testing.assert_close(fused_scores, scores, atol=1e-4, rtol=0)
    if name in ARCHITECTURES:
        assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())
    export_onnx(network, info, tmp_path / "model.onnx")  # raises unless it agrees with PyTorch

    truth = torch.tensor([[4.0, 6, 20, 30], [2, 2, 60, 90]]).expand(2, 2, 4)
    targets = Targets(truth, torch.tensor([[0, 1], [1, -1]]), torch.ones(2, 96, 64, dtype=torch.bool))
    sum(build_criterion(network)(network.train()(levels), targets).values()).backward()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in network.parameters())


def test_anchored_decoding():
    architecture = ARCHITECTURES["yolov7"]
    slots = lay_out_slots(640, 640, architecture.strides_px, level_priors(architecture))
    raw = RawOutput(torch.full((1, 25_200, 4), math.log(3)), torch.zeros(1, 25_200), torch.zeros(1, 25_200, 2), slots)
    slot = 3 * 80 * 80 + 3 * (2 * 40 + 5) + 1  # stride 16, row 2, column 5, the anchor of 76 × 55
    centre, size = torch.tensor([6.0 * 16, 3 * 16]), 2.25 * torch.tensor([76, 55])  # 2σ is 1.5
    torch.testing.assert_close(raw.boxes()[0, slot], torch.cat([centre - size / 2, centre + size / 2]))
    assert (raw.scores() == 0.25).all()
    assert (RawOutput(raw.box_codes, raw.objectness, raw.classes[..., :1], slots).scores() == 0.5).all()


def test_biases_start_at_the_expected_share_of_objects():
    heads = Network(ARCHITECTURES["yolov7-tiny"], 5).heads.values()
    for head, objectness in zip(heads, (-6.685, -5.298, -3.912), strict=True):
        expected = torch.tensor([0, 0, 0, 0, objectness] + [math.log(0.6 / 4.01)] * 5).repeat(3)
        torch.testing.assert_close(head.predictor.conv.bias.detach(), expected, atol=0.09, rtol=0)


@pytest.fixture(scope="module")
def imagenet_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), path)
    return path


def frozen_layers(network):
    return {name.split(".")[2] for name, parameter in network.named_parameters() if not parameter.requires_grad}


def test_only_pretrained_early_stages_are_frozen(imagenet_file):
    network = Network(SMALL, 2)
    assert not frozen_layers(network)
    network.load_pretrained(imagenet_file)
    assert frozen_layers(network) == {"conv1", "bn1", "layer1"}
    network.train()(255 * torch.rand(2, 3, 64, 64))
    body = network.backbone.body
    assert not body.layer1[0].bn1.running_mean.any()
    assert body.layer2[0].bn1.running_mean.any()


def test_the_stem_adapts_to_the_bands_and_learns_when_there_are_more_than_three(imagenet_file):
    colour, grey, multispectral = networks = [Network(SMALL, 2, bands) for bands in (3, 1, 8)]
    for network in networks:
        network.load_pretrained(imagenet_file)
    torch.testing.assert_close(grey.backbone.body.conv1[0].weight, colour.backbone.body.conv1[0].weight.sum(1, True))
    assert frozen_layers(grey)
    assert not frozen_layers(multispectral)
    assert multispectral(torch.rand(2, 8, 32, 32)).classes.shape == (2, 21, 2)


@pytest.mark.parametrize("fault", ["missing", "text", "other network"])
def test_a_wrong_weights_file_is_refused(fault, tmp_path):
    path = tmp_path / "weights.safetensors"
    if fault == "text":
        path.write_text("not weights")
    elif fault == "other network":
        save_file({"layer.weight": torch.zeros(3)}, path)
    with pytest.raises(SkyspotError, match=r"weights\.safetensors: cannot be read as ImageNet weights"):
        Network(SMALL, 2).load_pretrained(path)


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_arguments, **_options):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


def test_being_offline_names_the_local_alternative(offline, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    with pytest.raises(SkyspotError, match=r"(?s)no route.*backbone_weights=FILE"):
        Network(SMALL, 2).load_pretrained()


def test_other_weights_of_resnet18_stand_in_with_a_warning(offline, monkeypatch, caplog, tmp_path):
    weights, file = timm.create_model("resnet18").state_dict(), tmp_path / "model.safetensors"
    save_file(weights, file)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, _: "a1" in name and str(file))
    network = Network(ARCHITECTURES["skyspot-s"], 2)
    network.load_pretrained()
    assert torch.equal(network.backbone.body.layer4[0].conv2.weight, weights["layer4.0.conv2.weight"])
    assert len(network.backbone.body.layer4) == 1
    assert "Using resnet18.a1_in1k" in caplog.text


def test_cached_weights_need_no_connection(offline, monkeypatch, imagenet_file):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(imagenet_file))
    first, second = Network(SMALL, 2), Network(SMALL, 2)
    first.load_pretrained()
    second.load_pretrained(imagenet_file)
    torch.testing.assert_close(first.backbone.state_dict(), second.backbone.state_dict())


@pytest.mark.parametrize(
    ("backbone", "complaint"),
    [
        ("resnet_18", "no backbone named resnet_18"),
        ("resnet18.no_such_tag", "no_such_tag"),
        ("hf-hub:timm/resnet18.a1_in1k", "no backbone named"),  # a stored model must not be able to start a download
        ("vit_tiny_patch16_224", "cannot give maps at strides"),
    ],
)
def test_unusable_backbones_are_refused(backbone, complaint):
    with pytest.raises(SkyspotError, match=complaint):
        Network(Architecture(backbone=backbone), 2)
