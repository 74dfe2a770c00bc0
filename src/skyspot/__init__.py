"""Find small objects in satellite and drone imagery."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from skyspot.api.ablate import ablate as ablate
    from skyspot.api.compare import compare as compare
    from skyspot.api.convert import convert as convert
    from skyspot.api.count import count as count
    from skyspot.api.demo import demo as demo
    from skyspot.api.describe import describe as describe
    from skyspot.api.detect import Detector as Detector
    from skyspot.api.detect import load as load
    from skyspot.api.detect import scan as scan
    from skyspot.api.evaluate import evaluate as evaluate
    from skyspot.api.explain import explain as explain
    from skyspot.api.export import export as export
    from skyspot.api.inspect import inspect as inspect
    from skyspot.api.result import Result as Result
    from skyspot.api.train import train as train
    from skyspot.errors import SkyspotError as SkyspotError
    from skyspot.geometry import Detections as Detections

# Each name is imported when it is first used, so that no job pays for the libraries of another.
_MODULES = {
    "Detections": "geometry",
    "Detector": "api.detect",
    "Result": "api.result",
    "SkyspotError": "errors",
    "ablate": "api.ablate",
    "compare": "api.compare",
    "convert": "api.convert",
    "count": "api.count",
    "demo": "api.demo",
    "describe": "api.describe",
    "evaluate": "api.evaluate",
    "explain": "api.explain",
    "export": "api.export",
    "inspect": "api.inspect",
    "load": "api.detect",
    "scan": "api.detect",
    "train": "api.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'skyspot' has no attribute {name!r}")
    return getattr(import_module(f"skyspot.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
