"""A network's weights on disk: tensors and JSON in a safetensors file, never a pickle."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from skyspot.errors import SkyspotError
from skyspot.files import replacing
from skyspot.nn.network import Network
from skyspot.nn.recovery import recover_tensors
from skyspot.spec.metadata import METADATA_KEY, ModelInfo, damaged_model, parse_info


def save_weights(network: Network, info: ModelInfo, path: Path) -> None:
    """Store a network as it trains, unfused, so that training can start from it again."""
    text = info.model_copy(update={"precision": "float32"}).model_dump_json()
    write_safetensors(network.state_dict(), {METADATA_KEY: text}, path)


def write_safetensors(tensors: Mapping[str, torch.Tensor], metadata: dict[str, str], path: Path) -> None:
    # The library's `save_file` makes a file that only its owner may read, and raises no `OSError` on a full disk.
    content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], ModelInfo]:
    """The stored tensors by name, on the CPU. The built-in model's come from its export."""
    if path.suffix.lower() == ".onnx":
        return recover_tensors(path)
    try:
        tensors, metadata = read_safetensors(path)
    except (SafetensorError, OSError) as error:
        raise damaged_model(path, f"it cannot be read as safetensors ({error})") from error
    return tensors, parse_info(metadata.get(METADATA_KEY), path)


def read_safetensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    with safe_open(path, framework="pt") as file:
        return file.get_tensors(), file.metadata() or {}


def load_weights(path: Path) -> tuple[Network, ModelInfo]:
    """The stored network, on the CPU and in evaluation mode."""
    tensors, info = read_tensors(path)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise damaged_model(path, "some of its weights are not finite")
    try:
        network = Network(info.architecture, len(info.classes), info.bands)
    except SkyspotError as error:
        raise SkyspotError(f"{path} names a network that cannot be built: {error}") from error
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise damaged_model(path, "its tensors do not fit the architecture that it names") from error
    return network.eval(), info
