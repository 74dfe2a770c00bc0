"""The rivals' own environment. They are installed there on first use, and never imported by skyspot's Python."""

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import matplotlib
from harness.results import CORES
from harness.timing import Usage, measure

from skyspot.inference.telemetry import OPT_OUTS

SCRIPTS = Path(__file__).parents[1] / "rivals"
ENVIRONMENT = Path(__file__).parents[1] / ".venv"
PINS = (SCRIPTS / "requirements.txt").read_text().split()
SWITCHED_OFF = ("sync", "clearml", "comet", "dvc", "mlflow", "raytune")  # analytics, and experiment trackers

PYTHON, YOLO = ENVIRONMENT / "bin" / "python", ENVIRONMENT / "bin" / "yolo"
YOLO26N = ENVIRONMENT / "models" / "yolo26n.pt"
YOLO26N_INT8 = YOLO26N.with_name("yolo26n_int8_openvino_model")
YOLO26N_INT8_BATCHED = YOLO26N.with_name("yolo26n_batched_int8_openvino_model")


class Rivals:
    """Runs their programs offline, with their settings and stray files in `folder`."""

    def __init__(self, folder: Path) -> None:
        _install()
        self._folder = folder
        self._variables = {
            **dict.fromkeys(OPT_OUTS, "1"),
            "YOLO_CONFIG_DIR": str(folder),
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
        }
        font = folder / "Ultralytics" / "Arial.ttf"
        if not font.exists():
            font.parent.mkdir(parents=True, exist_ok=True)
            self.run(YOLO, "settings", *(f"{name}=False" for name in SWITCHED_OFF))
            # Without a file of this name, it downloads one.
            shutil.copyfile(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), font)

    def run(self, *command: object, tuned: bool = False) -> Usage:
        """Ultralytics keeps to one thread unless told otherwise, so a `tuned` run tells it."""
        threads = {"OMP_NUM_THREADS": str(CORES)} if tuned else {}
        return measure(*command, env=self._variables | threads, cwd=self._folder)

    def script(self, name: str, *arguments: object, tuned: bool = False) -> Usage:
        return self.run(PYTHON, SCRIPTS / name, *arguments, tuned=tuned)

    def make_yolo26n(self, calibration: Path, exports: bool = True) -> None:
        """Write the untrained network and its exports, once. `calibration` is a YOLO `data.yaml`."""
        if not all(path.exists() for path in ((YOLO26N_INT8, YOLO26N_INT8_BATCHED) if exports else (YOLO26N,))):
            print("Writing YOLO26n.")
            self.script("export_yolo26n.py", calibration, YOLO26N, *(() if exports else ("--no-exports",)))


def _install() -> None:
    """It reads skyspot's libraries behind its own, so both sides run on one build of PyTorch, OpenVINO and GDAL."""
    stamp, wanted = ENVIRONMENT / ".installed", " ".join([sys.prefix, *PINS])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {', '.join(PINS)} in {ENVIRONMENT}.")
    venv.create(ENVIRONMENT, clear=True, symlinks=True)
    packages = sysconfig.get_path("purelib", "venv", {"base": str(ENVIRONMENT)})
    Path(packages, "shared.pth").write_text(sysconfig.get_path("purelib"))
    measure(PYTHON, "-m", "pip", "install", *PINS)
    stamp.write_text(wanted)
