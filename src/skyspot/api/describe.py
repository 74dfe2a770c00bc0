"""The size and speed of a preset or of a stored model."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from skyspot.api.models import open_model, read_info
from skyspot.errors import SkyspotError, needs_train_extra
from skyspot.imagery import InputProfile
from skyspot.spec import built_in, run_folder
from skyspot.spec.architecture import ARCHITECTURES, Architecture
from skyspot.spec.metadata import QUOTED_SIDE_PX, ModelInfo, ObjectSizes, Size

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PRESET_CLASSES = 80  # the classes that papers quote parameters for: COCO's
WARM_UP_RUNS, TIMED_RUNS = 2, 9


@dataclass(frozen=True)
class Description:
    name: str
    architecture: Architecture
    classes: int
    bands: int
    parameters: int  # as it trains
    parameters_fused: int  # as it detects
    gflops: float  # for one input of QUOTED_SIDE_PX × QUOTED_SIDE_PX
    latency_ms: float | None  # the median for that input, if it was measured

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"architecture": self.architecture.model_dump(mode="json")}

    def diagram(self) -> "Figure":
        """The network, its head, and the papers' blocks that it uses."""
        from skyspot.report.diagram import draw_network

        return draw_network(Path(self.name).name, self.architecture)


def describe(
    model: str | Path,
    *,
    classes: int | None = None,
    settings: Mapping[str, Any] | None = None,
    latency: bool = False,
    device: str | None = None,
) -> Description:
    """Count a network's parameters and arithmetic. Nothing is downloaded.

    Args:
        model: A preset's name, a run folder or a model file.
        classes: For a preset; 80 by default.
        settings: Changes to a preset's `Architecture`.
        latency: Also time it, on `device`, as `detect` would run it. A preset runs with random weights, in float.
    """
    if isinstance(model, str) and model in ARCHITECTURES:
        architecture = ARCHITECTURES[model].changed(settings or {})
        classes, bands = PRESET_CLASSES if classes is None else classes, 3
        if classes < 1:
            raise SkyspotError(f"--classes is {classes}. A network needs one class or more.")
        size = _measure(architecture, classes, bands)
        latency_ms = _preset_latency_ms(architecture, classes, device) if latency else None
    else:
        info = _stored_info(model)
        if classes is not None or settings:
            raise SkyspotError(f"{model} is a trained model, which --classes and --set cannot change. Name a preset.")
        architecture, classes, bands = info.architecture, len(info.classes), info.bands
        size = info.size or _measure(architecture, classes, bands)
        latency_ms = measure_latency_ms(model, device) if latency else None
    return Description(str(model), architecture, classes, bands, *size, latency_ms)


def measure_latency_ms(model: str | Path, device: str | None = None) -> float:
    """The median time that a stored model takes over one tile, with no reading or suppression.

    On a CPU that is one stream's time; a scan runs several streams side by side.
    """
    runtime, info = open_model(model, device)
    levels = np.random.default_rng(0).integers(0, 256, (QUOTED_SIDE_PX, QUOTED_SIDE_PX, info.bands), dtype=np.uint8)
    tile = levels if info.input.dtype == "uint8" else levels.astype(np.float32)
    seconds = []
    for _ in range(WARM_UP_RUNS + TIMED_RUNS):
        start = time.perf_counter()
        runtime(tile)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM_UP_RUNS:])


def _measure(architecture: Architecture, classes: int, bands: int) -> Size:
    with needs_train_extra("Measuring a network"):
        from skyspot.nn.size import measure_size
    return measure_size(architecture, classes, bands)


def _stored_info(model: str | Path) -> ModelInfo:
    if model != built_in.NAME and Path(model).name == str(model) and not Path(model).exists():
        raise SkyspotError(
            f"There is no preset or model named {model}. "
            f"Give a run folder, a model file, or one of: {', '.join([*ARCHITECTURES, built_in.NAME])}."
        )
    return read_info(model)


def _preset_latency_ms(architecture: Architecture, classes: int, device: str | None) -> float:
    """Store the untrained network as a run would, so that it is timed by the path that a trained one takes."""
    with needs_train_extra("Timing a preset"):
        from skyspot.nn.export import export_onnx
        from skyspot.nn.network import Network
        from skyspot.nn.weights import save_weights

    info = ModelInfo(
        architecture=architecture,
        classes=tuple(map(str, range(classes))),
        input=InputProfile(("red", "green", "blue"), "uint8", (0.0,) * 3, (255.0,) * 3, 1.0, None, None),
        object_sizes_px=ObjectSizes(smallest=32, median=32, p99=32, largest=32),
        crop_px=QUOTED_SIDE_PX,
        min_score=0.5,
        nms_iou=0.5,
    )
    network = Network(architecture, classes)
    with TemporaryDirectory() as folder:
        save_weights(network, info, Path(folder, run_folder.WEIGHTS))
        export_onnx(network, info, Path(folder, run_folder.EXPORT))
        return measure_latency_ms(folder, device)
