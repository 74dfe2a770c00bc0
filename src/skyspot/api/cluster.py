"""Scan a batch's scenes on a Ray cluster: what is sent to its workers, and what they do with it."""

import logging
import socket
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from skyspot.api import models
from skyspot.api.jobs import Job, Outcome, Outcomes, StartOf, start_job, survey
from skyspot.api.resuming import digest
from skyspot.api.search import Search
from skyspot.errors import SkyspotError
from skyspot.imagery import NamedSource, is_remote
from skyspot.inference.cluster import Pool, Scan, Shares, core_shares, gpu_shares
from skyspot.inference.cluster_connection import LOCAL, connected
from skyspot.inference.finder import Finder
from skyspot.inference.passes import Passes
from skyspot.inference.seams import Seam
from skyspot.inference.workers import finish_in_order

Task = tuple[Job, Seam | None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    """Where to scan, and with which of a model's files: `file` on CPUs, and `weights` on GPUs."""

    address: str
    device: str | None
    file: Path
    weights: Path | None

    def __post_init__(self) -> None:
        if self.device not in (None, "cpu", "cuda"):
            raise SkyspotError(f"--device {self.device}: a cluster gives each worker its own. Give cpu or cuda.")
        if self.device == "cuda":
            models.ModelFiles(self.file, self.weights).need_weights("--device cuda")

    def scan(self, search: Search, jobs: Sequence[Job], start_of: StartOf) -> Outcomes:
        """The `ScanJobs` of this cluster."""
        if not self.file.is_file() or digest(self.file.read_bytes()) != search.model_digest:
            raise SkyspotError(f"{self.file} has changed or moved since it was loaded. Load the model again.")

        def task(number: int) -> Task:
            job = jobs[number]
            return replace(job, source=_from_anywhere(job.source)), start_of(job)

        with connected(self.address):
            shares, file = self._divide()
            _announce(shares, len(jobs))
            options = {name: value for name, value in vars(search).items() if name != "finder"}
            brief = _Brief(version("skyspot"), file, file.read_bytes(), shares.cores, search.finder.passes, options)
            pool = Pool(shares, brief.make_scan, task, lambda number: jobs[number].header.name)
            for number, outcome in pool.scan(range(len(jobs))):
                yield jobs[number], outcome

    def _divide(self) -> tuple[Shares, Path]:
        if self.device != "cpu" and self.weights and (shares := gpu_shares()).count and self._may_use_gpus():
            return shares, self.weights
        if self.device != "cuda" and (shares := core_shares()).count:
            return shares, self.file
        lacking = "GPU" if self.device == "cuda" else "CPU"
        raise SkyspotError(f"--cluster {self.address} offers no {lacking}. Add a machine with one, or change --device.")

    def _may_use_gpus(self) -> bool:
        """Ray counts GPUs whether or not PyTorch can use them. Only this machine can be asked beforehand."""
        return self.device == "cuda" or self.address != LOCAL or models.best_device() != "cpu"


def _from_anywhere(source: Any) -> Any:
    """Workers have a current folder of their own."""
    return Path(source).absolute() if isinstance(source, str | Path) and not is_remote(source) else source


def _announce(shares: Shares, scenes: int) -> None:
    share = "a GPU" if shares.cores is None else "1 core" if shares.cores == 1 else f"{shares.cores} cores"
    log.info("Workers: %d, each with %s.", min(shares.count, scenes), share)
    if scenes < shares.count:
        log.info("The cluster has room for %d, but each scene is scanned by one worker.", shares.count)


@dataclass(frozen=True, repr=False)
class _Brief:
    """All that a worker needs to make the driver's `Search` for itself."""

    version: str
    model_path: Path  # on the driver
    model: bytes
    cores: int | None
    passes: Passes
    options: dict[str, Any]

    def make_scan(self) -> Scan[Task]:
        if version("skyspot") != self.version:
            raise SkyspotError(f"skyspot is version {version('skyspot')}. Install {self.version} on every machine.")
        device = "cpu" if self.cores else models.best_device()
        if device == "cpu" and not self.cores:  # it would crawl, on one thread
            raise SkyspotError(
                'PyTorch is missing or cannot use the GPU. Install ".[all]" with a CUDA build, or give --device cpu.'
            )
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / self.model_path.name
            copy.write_bytes(self.model)

            def name_the_original(notice: logging.LogRecord) -> bool:
                notice.msg, notice.args = notice.getMessage().replace(str(copy), str(self.model_path)), None
                return True

            models.log.addFilter(name_the_original)
            finder = Finder(*models.open_model(copy, device, self.cores))
        return partial(_scan_task, Search(finder.with_passes(self.passes), **self.options))


def _scan_task(search: Search, task: Task) -> Iterator[Outcome]:
    job, start = task
    seen = survey(search, NamedSource(job.header.name, job.source))
    if seen.imagery == job.imagery:
        yield from finish_in_order(start_job(search, job, start))
        return
    fault = (
        f"The worker on {socket.gethostname()} does not see the imagery that the scan began with. "
        "Every machine needs the same files at the same paths, and its own credentials for URLs."
    )
    log.warning("%s", fault)  # at once, since failed scenes are listed only at the end
    yield SkyspotError(f"{seen.error or f'{job.header.name} has other pixels there.'} {fault}")
