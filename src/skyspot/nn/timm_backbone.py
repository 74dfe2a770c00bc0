"""Any convolutional network of timm's as a backbone, and its ImageNet weights."""

import logging
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

import huggingface_hub as hub
import timm
import torch
from torch import Tensor, nn

from skyspot.errors import SkyspotError
from skyspot.spec.architecture import Architecture

log = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"
CONNECT_TIMEOUT_S = 10
STAND_INS = {"resnet18.tv_in1k": "resnet18.a1_in1k", "resnet34.tv_in1k": "resnet34.a1_in1k"}
"""Other weights for the same layers and input scaling, which a mirror or a computer that is offline may hold."""


class TimmBackbone(nn.Module):
    """Levels of 0..255 in, a map for each stride out. `widths` gives those maps' channels."""

    mean: Tensor
    scale: Tensor

    def __init__(self, architecture: Architecture, bands: int):
        super().__init__()
        self.name, self.bands = architecture.backbone, bands
        self.short_last_stage = architecture.short_last_stage
        self.indices = _stage_indices(architecture)
        self.body = self._create()
        stages = self.body.feature_info
        self.widths: dict[int, int] = dict(zip(stages.reduction(), stages.channels(), strict=True))
        self.frozen_layers: list[nn.Module] = []

        mean, deviation = (255 * torch.tensor(self.body.pretrained_cfg[key]) for key in ("mean", "std"))
        if bands != len(mean):
            mean, deviation = mean.mean(), deviation.mean()
        self.register_buffer("mean", mean.reshape(1, -1, 1, 1), persistent=False)
        self.register_buffer("scale", 1 / deviation.reshape(1, -1, 1, 1), persistent=False)

    def forward(self, levels: Tensor) -> dict[int, Tensor]:
        return dict(zip(self.widths, self.body((levels - self.mean) * self.scale), strict=True))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.frozen_layers:
            layer.eval()
        return self

    def load_pretrained(self, file: Path | None) -> None:
        if file is None:
            file = _weights_or_stand_in(self.name, self.body.pretrained_cfg.get("hf_hub_id"))
        else:
            _check_weights(self.name, file)
        source = self._create(pretrained=True, pretrained_cfg_overlay={"file": str(file), "custom_load": False})
        self.body.load_state_dict(source.state_dict())

    def freeze(self, stages: int) -> None:
        """Fix the weights and statistics of every layer that the map at stride 2 ** `stages` depends on."""
        strides = [stride for stride in self.widths if stride <= 2**stages]
        if not strides:
            return
        if self.bands not in (1, 3):
            log.info("Every backbone layer will train: ImageNet's first layer cannot tell %d bands apart.", self.bands)
            return
        # Asking autograd works for any timm model, however it names its layers.
        training = self.training
        parameters = list(self.requires_grad_().parameters())
        with torch.enable_grad():
            last_map = self.eval()(self.mean.new_zeros(1, self.bands, 64, 64))[strides[-1]]
            gradients = torch.autograd.grad(last_map.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)
        self.frozen_layers = [
            layer for layer in self.body.modules() if not any(p.requires_grad for p in layer.parameters())
        ]
        self.train(training)

    def _create(self, **options: Any) -> Any:
        body: Any = timm.create_model(
            self.name, features_only=True, out_indices=self.indices, in_chans=self.bands, **options
        )
        # timm drops the unused stages of most models, but not of the MobileNet and EfficientNet families.
        if isinstance(body, timm.models.MobileNetV3Features | timm.models.EfficientNetFeatures):
            body.blocks = body.blocks[: body.feature_info.get("stage")[-1]]
        if self.short_last_stage and isinstance(getattr(body, "layer4", None), nn.Sequential):
            body.layer4 = body.layer4[:1]
        return body


def _stage_indices(architecture: Architecture) -> list[int]:
    """Which of timm's feature maps to take: one for each stride, down to the coarsest level."""
    name = architecture.backbone
    if not timm.is_model(name) or ":" in name:
        similar = ", ".join(get_close_matches(name, timm.list_models())) or "resnet18"
        raise SkyspotError(f"There is no backbone named {name}.\nUse yolov7, yolov7-tiny or a timm name: {similar}.")
    try:
        with torch.device("meta"):
            body: Any = timm.create_model(name, features_only=True)
    except RuntimeError as error:
        raise SkyspotError(f"backbone={name}: {error}\nChoose a convolutional network, such as resnet18.") from error
    strides = body.feature_info.reduction()
    if not set(architecture.strides_px) <= set(strides) or body.pretrained_cfg.get("fixed_input_size"):
        raise SkyspotError(
            f"backbone={name} cannot give maps at strides {list(architecture.strides_px)} for images of any size.\n"
            "Choose a convolutional network, such as resnet18."
        )
    return list({stride: i for i, stride in enumerate(strides) if stride <= architecture.strides_px[-1]}.values())


def _weights_or_stand_in(name: str, repository: str | None) -> Path:
    try:
        return _fetch_weights(name, repository)
    except SkyspotError:
        if stand_in := STAND_INS.get(name):
            with suppress(SkyspotError):
                file = _fetch_weights(stand_in, f"timm/{stand_in}")
                log.warning("The weights of %s cannot be fetched. Using %s, which learns more slowly.", name, stand_in)
                return file
        raise


def _fetch_weights(name: str, repository: str | None) -> Path:
    """The cached file if there is one, so that only the first use needs a connection."""
    if not repository:
        raise SkyspotError(f"timm has no ImageNet weights for {name}.\nChoose another backbone, or give a local file.")
    cached = hub.try_to_load_from_cache(repository, WEIGHTS_FILE)
    if isinstance(cached, str):
        return Path(cached)
    url = hub.hf_hub_url(repository, WEIGHTS_FILE)
    try:
        # The download retries for a long while when there is no connection; this asks once.
        hub.get_hf_file_metadata(url, timeout=CONNECT_TIMEOUT_S)
        log.info("Downloading the ImageNet weights of %s, once.", name)
        return Path(hub.hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # the hub's client lets its HTTP library's own errors through
        raise SkyspotError(
            f"The ImageNet weights of {name} are not on this computer, and downloading them failed: {error}\n"
            f"Connect and try again, or fetch {url} elsewhere and add: --set backbone_weights=FILE"
        ) from error


def _check_weights(name: str, file: Path) -> None:
    """Load the whole classifier, since timm passes over missing tensors when it builds only a backbone."""
    try:
        timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(file), "custom_load": False})
    except Exception as error:  # each file format has errors of its own
        reason = str(error).partition("\n")[0] if file.is_file() else "there is no such file"
        raise SkyspotError(
            f"{file}: cannot be read as ImageNet weights for {name} ({reason}).\n"
            f"Give the {WEIGHTS_FILE} that timm publishes for that backbone."
        ) from error
