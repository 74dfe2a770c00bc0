"""What the parts share: the options, the output folder, and inputs that are made once and kept there."""

from argparse import Namespace
from functools import cached_property
from pathlib import Path

from harness.paving import PavedScene
from harness.results import Results
from harness.rivals import PINS, Rivals
from PIL import Image

import skyspot
from skyspot.api.models import find_model
from skyspot.formats.dataset import Dataset
from skyspot.formats.reading import read_dataset

NWPU = "nwpu-vhr10"
OURS = "skyspot"
PHOTO_PX = 1000


class Bench:
    def __init__(self, options: Namespace) -> None:
        self.options = options
        self.data: Path = options.data.resolve()
        self.out: Path = options.out.resolve()
        self.inputs = self.out / "inputs"
        self.inputs.mkdir(parents=True, exist_ok=True)
        self.results = Results(self.out, PINS)

    def run_folder(self, data: str, trainer: str, minutes: float, seed: int) -> Path:
        return self.out / "runs" / f"{data}-{trainer}-{minutes:g}min-seed{seed}"

    @cached_property
    def model(self) -> Path:
        """A run that was trained on NWPU."""
        first = self.run_folder(NWPU, OURS, self.options.minutes, self.options.seeds[0])
        return find_model(self.options.model or first).path.resolve()

    @cached_property
    def rivals(self) -> Rivals:
        return Rivals(self.out / "rivals")

    @cached_property
    def validation(self) -> Dataset:
        return read_dataset(self.data / NWPU).declared("val")

    def paved(self, side: int) -> PavedScene:
        return PavedScene(self.validation, side, self.inputs)

    @cached_property
    def photo(self) -> Path:
        """A validation image, stretched to `PHOTO_PX` square."""
        path = self.inputs / "photo.jpg"
        with Image.open(self.validation.images[0].path) as image:
            image.resize((PHOTO_PX, PHOTO_PX)).save(path, quality=90)
        return path

    def as_yolo(self, data: str) -> Path:
        """The `data.yaml` of a data set's copy in YOLO's format."""
        folder = self.inputs / f"{data}-yolo"
        if not folder.exists():
            skyspot.convert(self.data / data, folder, "yolo")
        return folder / "data.yaml"
