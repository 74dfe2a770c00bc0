"""The errors that users can mend themselves. Any other exception is a bug, and keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

TRAIN_EXTRA_MODULES = {"nncf", "onnx", "onnxruntime", "safetensors", "timm", "torch", "torchvision"}


class SkyspotError(Exception):
    """Bad input. The message gives the place, the cause and the remedy."""


@contextmanager
def needs_train_extra(purpose: str) -> Iterator[None]:
    """Wrap imports of `skyspot.nn` or `skyspot.training`, so that a missing extra gives its install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in TRAIN_EXTRA_MODULES:
            raise
        raise SkyspotError(
            f"{purpose} needs {error.name}, which is not installed.\n"
            'In skyspot\'s source folder, run: pip install ".[train]"'
        ) from error
