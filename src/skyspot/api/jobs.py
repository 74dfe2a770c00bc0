"""One scene of a batch, and how it is scanned: the same in this process as on a cluster's worker."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import shapely

from skyspot.api.resuming import imagery_digest
from skyspot.api.search import Search
from skyspot.errors import SkyspotError
from skyspot.imagery import NamedSource, SceneHeader, Source
from skyspot.inference.scan import Row
from skyspot.inference.seams import Seam
from skyspot.inference.workers import Pending, finish_in_order


@dataclass(repr=False)  # the source may be a signed URL
class Job:
    source: Source
    header: SceneHeader
    imagery: str | None = None
    area: shapely.Geometry | None = None
    error: str | None = None

    @property
    def key(self) -> str:
        return json.dumps([self.header.name, self.imagery])


Outcome = Row | SkyspotError
"""A scene's next row, or the reason why it fails."""
Outcomes = Generator[tuple[Job, Outcome], None, None]
StartOf = Callable[[Job], Seam | None]
"""Where a job goes on from, given the rows that have been yielded so far."""
ScanJobs = Callable[[Search, Sequence[Job], StartOf], Outcomes]


def survey(search: Search, source: NamedSource) -> Job:
    try:
        with search.open(source.source, source.name) as scene:
            return Job(source.source, scene.header, imagery_digest(source.source, scene.header))
    except SkyspotError as error:
        return Job(source.source, SceneHeader(source.name, 0, 0), error=str(error))


def start_job(search: Search, job: Job, start: Seam | None) -> Iterator[Pending[Outcome]]:
    try:
        with search.open(job.source, job.header.name) as scene:
            yield from cast(Iterator[Pending[Outcome]], search.start_rows(scene, job.area, start))
    except SkyspotError as error:
        yield Pending(partial(SkyspotError, str(error)))


def scan_here(search: Search, jobs: Sequence[Job], start_of: StartOf) -> Outcomes:
    """The `ScanJobs` that takes them one after another, in this process."""

    def started(job: Job) -> Iterator[Pending[tuple[Job, Outcome]]]:
        for pending in start_job(search, job, start_of(job)):
            yield pending.then(lambda outcome: (job, outcome))

    yield from finish_in_order(pending for job in jobs for pending in started(job))
