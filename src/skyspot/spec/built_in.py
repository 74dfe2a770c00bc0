"""The trained model that ships with skyspot. docs/built-in.md is its card."""

from pathlib import Path

NAME = "skyspot-nwpu"
FILE = Path(__file__).with_name(f"{NAME}.onnx")
TERMS = (
    f"{NAME}, the built-in model, learnt from NWPU VHR-10 (Cheng, Han and colleagues). "
    "That data is for research only, unlike skyspot's code."
)
