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
        raise missing_extra(purpose, error.name, "train") from error


def missing_extra(purpose: str, module: str | None, extra: str) -> SkyspotError:
    return SkyspotError(
        f'{purpose} needs {module}, which is not installed.\nIn skyspot\'s source folder, run: pip install ".[{extra}]"'
    )
