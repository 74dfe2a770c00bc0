"""Which device PyTorch computes on, and in which precision."""

import torch

from skyspot.errors import SkyspotError
from skyspot.inference.instruction_set import cap_allows_bfloat16


def pick_device(name: str | None = None) -> torch.device:
    """The device of that name, such as "cpu", "cuda", "cuda:1" or "mps"; with no name, the best present."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    present = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    chosen = present[0] if name is None else {"cuda": "cuda:0"}.get(name, name)
    if chosen not in present:
        raise SkyspotError(f"PyTorch finds no device {name!r} here. Give --device one of: {', '.join(present)}.")
    return torch.device(chosen)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself computes in bf16. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return (
        device.type == "cpu"
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
        and cap_allows_bfloat16()
    )


def autocast(device: torch.device) -> torch.autocast:
    """A context that computes in bf16 where the hardware has it, and in float32 elsewhere."""
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=has_bfloat16(device))
