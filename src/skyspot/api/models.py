"""From what the user names as a model to a network that is ready to run, on the best device present."""

import ctypes
import filecmp
import logging
import platform
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from skyspot.errors import SkyspotError, needs_train_extra
from skyspot.files import user_path
from skyspot.inference.runtime import Runtime
from skyspot.spec import built_in, run_folder
from skyspot.spec.metadata import ModelInfo

_PICKLE_SUFFIXES = {".pt", ".pth", ".ckpt", ".pkl", ".pickle"}
_REMEDY = f"Give a run folder that `skyspot train` wrote, its .onnx or .safetensors file, or {built_in.NAME}."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelFiles:
    """The forms that a model is stored in. At least one is there."""

    path: Path  # what the user named
    weights: Path | None = None
    export: Path | None = None

    @property
    def is_built_in(self) -> bool:
        return self.weights == self.export  # of no other model are the weights recovered from the export

    def name_of(self, file: Path) -> str:
        return built_in.NAME if self.is_built_in else str(file)

    def note_terms(self) -> None:
        if self.is_built_in:
            log.warning("%s", built_in.TERMS)

    def need_weights(self, purpose: str) -> Path:
        """The weights' file, for a job that the export cannot do."""
        if self.weights is None:
            raise SkyspotError(
                f"{self.path} holds only an exported model, but {purpose} needs its weights. "
                f"Give the run folder with its {run_folder.WEIGHTS}, or that file."
            )
        return self.weights


def find_model(model: str | Path) -> ModelFiles:
    """Find a model's files by their names, opening none of them."""
    path = user_path(model)
    try:
        if model == built_in.NAME and not _is_run(path):
            return ModelFiles(built_in.FILE, built_in.FILE, built_in.FILE)
        if path.is_dir():
            return _find_in_run(path)
        if not path.is_file():
            raise SkyspotError(f"{path}: there is no such model. {_REMEDY}")
        if path.suffix.lower() == ".onnx" and filecmp.cmp(path, built_in.FILE):
            return ModelFiles(path, path, path)
        empty = path.stat().st_size == 0
    except OSError as error:
        raise SkyspotError(f"{path} could not be read: {error.strerror}. Check the path and permissions.") from error
    suffix = path.suffix.lower()
    if suffix in _PICKLE_SUFFIXES:
        raise SkyspotError(f"{path} is named as a pickle, which can run code, so skyspot does not open it. {_REMEDY}")
    if empty:
        raise SkyspotError(f"{path} is empty. {_REMEDY}")
    if suffix == ".onnx":
        return ModelFiles(path, export=path)
    if suffix == ".safetensors":
        return ModelFiles(path, weights=path)
    raise SkyspotError(f"{path} is not a skyspot model. {_REMEDY}")


def is_model(source: str | Path) -> bool:
    """Whether a path stands for a model, even a faulty or absent one, and not for a file or folder of results."""
    path = user_path(source)
    if path.is_dir() and source != built_in.NAME:
        return _is_run(path)
    return path.suffix.lower() in ("", ".onnx", ".safetensors", *_PICKLE_SUFFIXES)


def _is_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in run_folder.ALL_FILES)


def short_names(sources: Sequence[str | Path]) -> list[str]:
    """Names that tell models apart: as few of the paths' last parts as will do, or else numbers too."""
    paths = [Path(source).absolute().parts for source in sources]
    for count in range(1, max(map(len, paths))):
        names = ["/".join(parts[-count:]) for parts in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{parts[-1]} ({number})" for number, parts in enumerate(paths, 1)]


def read_info(model: str | Path) -> ModelInfo:
    """What a stored model knows of itself, with no network built."""
    files = find_model(model)
    if files.export:
        from skyspot.inference.onnx_file import read_onnx

        return read_onnx(files.export).info
    with needs_train_extra(f"Reading {files.weights}"):
        from skyspot.nn.weights import read_tensors
    return read_tensors(files.need_weights("reading it"))[1]


def _find_in_run(folder: Path) -> ModelFiles:
    weights, export = folder / run_folder.WEIGHTS, folder / run_folder.EXPORT
    if not weights.is_file() and not export.is_file():
        raise SkyspotError(f"{folder} holds no model: neither {export.name} nor {weights.name} is there. {_REMEDY}")
    return ModelFiles(folder, weights if weights.is_file() else None, export if export.is_file() else None)


def open_model(model: str | Path, device: str | None = None, cores: int | None = None) -> tuple[Runtime, ModelInfo]:
    """Open a run folder, a `.onnx` file, a `.safetensors` file or the built-in model.

    On the CPU the export runs, through OpenVINO. On a GPU, or where there is no export, the weights run, through
    PyTorch. With no `device` named, a GPU is taken if there is one that this model and this install can use.
    An export keeps to `cores` of the CPU.
    """
    files = find_model(model)
    files.note_terms()
    if device is None:
        device = best_device() if files.weights else "cpu"
    if device == "cpu" and files.export:
        from skyspot.inference.openvino_runtime import OpenVinoRuntime

        runtime = OpenVinoRuntime(files.export, cores=cores)
        log.info("Running %s on the CPU (OpenVINO, %s).", files.name_of(files.export), runtime.info.precision)
        return runtime, runtime.info

    weights = files.need_weights(f"--device {device}")
    name = files.name_of(weights)
    with needs_train_extra(f"Running {name} on {device}"):
        from skyspot.nn.devices import device_name, pick_device
        from skyspot.nn.runtime import TorchRuntime
        from skyspot.nn.weights import load_weights
    chosen = pick_device(device)
    network, info = load_weights(weights)
    advice = " Its export, which `skyspot export` writes, runs faster there." if device == "cpu" else ""
    log.info("Running %s on %s (PyTorch).%s", name, device_name(chosen), advice)
    return TorchRuntime(network, chosen), info


def best_device() -> str:
    """A GPU that this install can use, or else "cpu". A notice says what one that it cannot use would need."""
    if not _gpu_present():
        return "cpu"
    try:
        with needs_train_extra("This machine has a GPU, but using it"):
            from skyspot.nn.devices import pick_device

            for library in ("onnx", "safetensors", "timm"):  # PyTorch may be there for another program's sake
                import_module(library)
    except SkyspotError as error:
        log.info("%s", error)
        return "cpu"
    device = str(pick_device())
    if device == "cpu":
        log.info(
            "This machine has a GPU, but the installed build of PyTorch cannot use it. "
            "https://pytorch.org/get-started/locally/ gives the install line for one that can."
        )
    return device


def _gpu_present() -> bool:
    """Ask the driver, since importing PyTorch to ask takes longer than most detections do."""
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0  # fails where no device is visible
