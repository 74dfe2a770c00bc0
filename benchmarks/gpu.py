"""Measure training and scanning on a GPU beside plain eager loops, on generated imagery. Nothing is downloaded.

python benchmarks/gpu.py [--device cuda] [--models skyspot-s ...] [--seconds 15]
python benchmarks/gpu.py --device cpu --models yolov7-tiny --seconds 1 --side 640 --crop 64 --batch 2  # a quick trial
"""

import argparse
import copy
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import numpy as np
import rasterio
import torch
from torchvision.ops import batched_nms

from skyspot.api.demo_scene import CLASSES, write_scene
from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.formats.options import DEFAULT_OPTIONS
from skyspot.imagery import open_scene
from skyspot.inference.finder import Finder
from skyspot.inference.plan import plan_windows
from skyspot.nn.devices import compute_type, device_name
from skyspot.nn.network import Network
from skyspot.nn.runtime import TorchRuntime
from skyspot.sampling.sampler import Sampler
from skyspot.sampling.store import Store
from skyspot.spec.architecture import ARCHITECTURES
from skyspot.spec.metadata import ModelInfo
from skyspot.spec.recipe import Recipe
from skyspot.training import plan
from skyspot.training.batches import Batch
from skyspot.training.criterion import build_criterion
from skyspot.training.feed import open_feed
from skyspot.training.learner import Learner
from skyspot.training.targets import Targets
from skyspot.training.team import Team, join_team

TRAINING_SIDE_PX = 2048
MIN_SCORE = 0.25
WARM_UP_STEPS = 20  # in which CUDA graphs are recorded, and the batches that were drawn ahead are used up
COMPARED_SIDE_PX, COMPARED_SLOTS = 512, 100


class Table:
    """Times loops on one device, and prints a Markdown row for each."""

    def __init__(self, device: torch.device, seconds: float) -> None:
        self.device, self.seconds = device, seconds
        print(f"On {device_name(device)}, in {compute_type(device)}, with PyTorch {torch.__version__}.\n")
        print("| Model | Loop | Rate | Against plain | GPU busy | Warm-up |\n|---|---|---:|---:|---:|---:|")

    def add(
        self, name: str, step: Callable[[], object], work: float, unit: str, plain: float = 0, warm_up: int = 1
    ) -> float:
        """Repeat `step`, which does `work` units. Returns the rate."""
        began = self._now()
        for _ in range(warm_up):
            step()
        with self._watching() as busy:
            start, steps = self._now(), 0
            while not steps or time.perf_counter() < start + self.seconds:
                step()
                steps += 1
            rate = steps * work / (self._now() - start)
        share = f"{statistics.fmean(busy):.0f}%" if busy else "-"
        print(
            f"| {name} | {rate:,.1f} {unit}/s | {rate / (plain or rate):.2f}× | {share} | {start - began:.1f} s |",
            flush=True,
        )
        return rate

    def _now(self) -> float:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()

    @contextmanager
    def _watching(self) -> Iterator[list[int]]:
        """Collect the driver's samples of the share of time in which a kernel runs."""
        samples: list[int] = []
        if self.device.type != "cuda":
            yield samples
            return
        gpu = f"--id=GPU-{torch.cuda.get_device_properties(self.device).uuid}"
        command = ["nvidia-smi", gpu, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watcher:
            lines = (int(line) for line in watcher.stdout if line.strip().isdecimal())
            reader = threading.Thread(target=samples.extend, args=[lines])
            reader.start()
            try:
                yield samples
            finally:
                watcher.terminate()
                reader.join()


def half_precision(device: torch.device) -> torch.autocast:
    dtype = compute_type(device)
    return torch.autocast(device.type, torch.float16 if dtype == torch.float32 else dtype, device.type != "cpu")


def plain_training(network: Network, batches: Iterator[Batch], device: torch.device) -> Callable[[], float]:
    network = copy.deepcopy(network).to(device).train()
    criterion, optimizer = build_criterion(network), torch.optim.AdamW(network.parameters())
    scaler = torch.amp.GradScaler(device.type, enabled=device.type != "cpu" and compute_type(device) != torch.bfloat16)

    def step() -> float:
        batch = next(batches)
        arrays = (batch.pixels, batch.boxes, batch.labels, batch.background)
        pixels, *targets = (torch.from_numpy(array).to(device) for array in arrays)
        with half_precision(device):
            raw = network(pixels.permute(0, 3, 1, 2).contiguous().float())
        loss = sum(criterion(raw, Targets(*targets)).values())
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    return step


def measure_training(name: str, network: Network, sampler: Sampler, team: Team, table: Table) -> Network:
    """The plain loop gets its crops from skyspot's workers too. Returns the network as skyspot's steps left it."""
    device, crops = team.device, sampler.batch_size
    steps = 1 if device.type == "cpu" else WARM_UP_STEPS
    with open_feed(sampler, team.place, device.type) as batches:
        batches.start(0)
        plain = table.add(f"{name} | Train: plain", plain_training(network, batches, device), crops, "crops", 0, steps)
        learner = Learner(network, sampler.recipe, team, pretrained=False)

        def step() -> object:
            return learner.learn(next(batches), min(learner.step / 60, 1))

        table.add(f"{name} | Train: skyspot", step, crops, "crops", plain, steps)
    return learner.average


def measure_scanning(name: str, network: Network, info: ModelInfo, path: Path, table: Table) -> None:
    device, finder = table.device, Finder(TorchRuntime(network, table.device), info)
    eager = copy.deepcopy(network).to(device, memory_format=torch.contiguous_format)
    with rasterio.open(path) as file:
        side_px = file.width

    @torch.inference_mode()
    def plain_scan() -> None:
        """The same tiles, one after another. It does not merge their seams."""
        with rasterio.open(path) as file:
            for window in chain(*plan_windows(side_px, side_px, *finder.tiling(None, None), cell_px=32)):
                pixels = file.read(window=rasterio.windows.Window(window.x, window.y, window.width, window.height))
                with half_precision(device):
                    raw = eager(torch.from_numpy(pixels).to(device)[None].float())
                (boxes,), (scores,) = eager.decode(raw)
                slots, labels = (scores >= MIN_SCORE).nonzero(as_tuple=True)
                boxes[slots][batched_nms(boxes[slots], scores[slots, labels], labels, info.nms_iou)].cpu()

    def scan() -> None:
        with open_scene(path) as scene:
            finder.find(scene, min_score=MIN_SCORE)

    plain = table.add(f"{name} | Scan: plain", plain_scan, side_px**2 / 1e6, "Mpx")
    table.add(f"{name} | Scan: skyspot", scan, side_px**2 / 1e6, "Mpx", plain)


@torch.inference_mode()
def agreement(name: str, network: Network, path: Path, device: torch.device) -> Iterator[str]:
    """The device's outputs for one tile, against the CPU's in float32.

    A network that has hardly trained magnifies rounding, so the line for float32 is the one that shows a fault.
    """
    with rasterio.open(path) as file:
        pixels = file.read(window=((0, COMPARED_SIDE_PX), (0, COMPARED_SIDE_PX)))
    exact = copy.deepcopy(network).cpu()
    true_boxes, true_scores = (part[0].numpy() for part in exact.decode(exact(torch.from_numpy(pixels)[None].float())))
    best = true_scores.max(axis=1).argsort()[-COMPARED_SLOTS:]
    for dtype in dict.fromkeys([torch.float32, compute_type(device)]):
        with (
            patch("skyspot.nn.devices.compute_type", return_value=dtype),
            patch("skyspot.nn.runtime.compute_type", return_value=dtype),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            boxes, scores = TorchRuntime(network, device)(pixels.transpose(1, 2, 0))
        yield (
            f"{name} in {dtype}: scores differ from the CPU's by {np.abs(scores - true_scores).max():.2g} at most, and "
            f"the {COMPARED_SLOTS} most confident boxes by {np.abs(boxes - true_boxes)[best].max():.2g} px."
        )


def write_imagery(folder: Path, side_px: int) -> tuple[Dataset, Path]:
    """A labelled scene, and a tiled GeoTIFF of `side_px` that is paved with it."""
    small, large, small_px = folder / "training.tif", folder / "large.tif", min(TRAINING_SIDE_PX, side_px)
    image = LabelledImage(small.name, small, small_px, small_px, write_scene(small, small_px, seed=0))
    layout = {"width": side_px, "height": side_px, "tiled": True, "blockxsize": 512, "blockysize": 512}
    with rasterio.open(small) as source:
        profile, pixels = source.profile | layout | {"compress": "jpeg", "photometric": "ycbcr"}, source.read()
    with rasterio.open(large, "w", **profile) as file:
        file.write(np.pad(pixels, [(0, 0), *[(0, side_px - small_px)] * 2], mode="wrap"))
    return Dataset(CLASSES, (image,), "csv"), large


def main(options: argparse.Namespace, team: Team, folder: Path) -> None:
    dataset, scene = write_imagery(folder, options.side // 32 * 32)
    recipe = Recipe(scale=1, crop_px=options.crop, batch=options.batch)
    profile = plan.plan_input(dataset, recipe, DEFAULT_OPTIONS)
    table, notes = Table(team.device, options.seconds), []
    with Store(dataset, profile, DEFAULT_OPTIONS, recipe.cache_mb) as store:
        sizes = plan.measure_objects(store.targets)
        sampler = Sampler(store, plan.plan_recipe(recipe, dataset, profile, store.targets), seed=0)
        for name in options.models:
            info = ModelInfo(
                architecture=plan.plan_anchors(ARCHITECTURES[name], recipe, store.targets, None),
                classes=CLASSES,
                input=profile,
                object_sizes_px=sizes,
                crop_px=options.crop,
                min_score=MIN_SCORE,
                nms_iou=recipe.nms_iou,
            )
            torch.manual_seed(0)
            network = measure_training(name, Network(info.architecture, len(CLASSES)), sampler, team, table)
            measure_scanning(name, network, info, scene, table)
            notes += agreement(name, network, scene, team.device)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--models", nargs="+", choices=ARCHITECTURES, default=["skyspot-s", "yolov7-improved", "yolo-dcti"]
    )
    parser.add_argument("--seconds", type=float, default=15, help="for each row")
    parser.add_argument("--side", type=int, default=12_288, help=f"of the scanned scene; {COMPARED_SIDE_PX} px or more")
    parser.add_argument("--crop", type=int, default=256)
    parser.add_argument("--batch", type=int, default=32)
    arguments = parser.parse_args()
    with join_team(arguments.device) as alone, tempfile.TemporaryDirectory() as scratch:
        main(arguments, alone, Path(scratch))
