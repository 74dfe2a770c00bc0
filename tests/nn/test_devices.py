import pytest
import torch

from skyspot.errors import SkyspotError
from skyspot.nn.devices import autocast, compute_type, pick_device


def pretend_gpus(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("gpus", "name", "expected"),
    [(0, None, "cpu"), (2, None, "cuda:0"), (2, "cuda", "cuda:0"), (2, "cuda:1", "cuda:1"), (2, "cpu", "cpu")],
)
def test_the_named_device_or_the_best_is_picked(monkeypatch, gpus, name, expected):
    pretend_gpus(monkeypatch, gpus)
    assert pick_device(name) == torch.device(expected)


@pytest.mark.parametrize("name", ["cuda:1", "mps", "tpu", ""])
def test_an_absent_device_is_refused_with_those_present(monkeypatch, name):
    pretend_gpus(monkeypatch, 1)
    with pytest.raises(SkyspotError, match="one of: cuda:0, cpu"):
        pick_device(name)


@pytest.mark.parametrize(("native", "cap"), [(False, "DEFAULT"), (True, "AVX2"), (True, "avx512_core_vnni")])
def test_bf16_is_never_emulated(monkeypatch, native, cap):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    with autocast(torch.device("cpu")):
        assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize(("generation", "dtype"), [(6, torch.float32), (7, torch.float16), (9, torch.bfloat16)])
def test_a_gpu_computes_in_the_16_bits_that_it_has(monkeypatch, generation, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert compute_type(torch.device("cuda")) == dtype
