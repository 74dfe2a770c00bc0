"""The user's cap on the CPU's instruction set.

oneDNN, which does the convolutions for both PyTorch and OpenVINO, obeys it. Neither engine does when it is asked what
the CPU can do, so each would choose a bf16 that is then emulated, or missing.
"""

import os


def instruction_cap() -> str:
    """The newest instruction set that may be used, by oneDNN's name for it."""
    return (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "DEFAULT").upper()


def cap_allows_bfloat16() -> bool:
    return any(name in instruction_cap() for name in ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10"))
