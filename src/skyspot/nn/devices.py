"""Which device PyTorch computes on, and in which precision."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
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


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device}, {torch.cuda.get_device_name(device)}"
    return "the CPU" if device.type == "cpu" else str(device)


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


def compute_type(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it, float16 on older GPUs that have tensor cores, and float32 elsewhere."""
    if has_bfloat16(device):
        return torch.bfloat16
    return (
        torch.float16 if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 7 else torch.float32
    )


def autocast(device: torch.device) -> AbstractContextManager[object]:
    """A context in which convolutions run in the `compute_type`."""
    dtype = compute_type(device)
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """The array on the device. To CUDA, the copy is only queued on the current stream."""
    if device.type != "cuda":
        return torch.from_numpy(np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE"])).to(device)
    pinned = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    np.copyto(pinned.numpy(), array)  # PyTorch's own copy would wake a thread on every core
    return pinned.to(device, non_blocking=True)


def is_out_of_memory(error: BaseException) -> bool:
    """MPS, cuDNN and cuBLAS each report it as a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("out of memory", "_ALLOC_FAILED", "_ALLOCATION_FAILED"))
    )
