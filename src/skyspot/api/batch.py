"""Scan many sources into one output: first into a journal, row by row, and then from there to the output."""

import json
import logging
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from skyspot.api.jobs import Job, ScanJobs, survey
from skyspot.api.resuming import IMAGERY, Settings, already_scanned, take_up
from skyspot.api.search import Search, areas_to_scan
from skyspot.errors import SkyspotError
from skyspot.formats.layers.ground import LON_LAT, crs_of, place_area
from skyspot.formats.writing import SceneReport, check_output, open_writer, remove_drafts, without_objects
from skyspot.geometry import Detections
from skyspot.imagery import NamedSource
from skyspot.inference.journal import Journal, open_journal
from skyspot.inference.scan import Row, all_ground
from skyspot.inference.seams import Seam
from skyspot.progress import Progress

WORTH_RESUMING_S = 60
"""A scan that fails sooner than this leaves no journal behind."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BatchReport:
    """What one call added to an output.

    Attributes:
        scenes: Those that it scanned or failed on.
        skipped: The names of those that the output already held.
        counts: How many objects it found of each class.
        preview_error: Why the preview could not be drawn, once the output had been written.
    """

    scenes: tuple[SceneReport, ...]
    skipped: tuple[str, ...]
    counts: dict[str, int]
    min_score: float
    preview_error: str | None = None

    @property
    def failed(self) -> list[SceneReport]:
        return [scene for scene in self.scenes if scene.status == "failed"]


def scan_batch(
    search: Search,
    sources: Sequence[NamedSource],
    out: Path,
    *,
    to: str | None,
    preview: Path | None,
    overwrite: bool,
    resume: bool,
    scan_jobs: ScanJobs,
    progress: Progress,
) -> BatchReport:
    """See `Detector.detect_to`."""
    jobs = _make_jobs(search, sources)
    check_output(out, to, headers=[job.header for job in jobs if not job.error], overwrite=overwrite or resume)
    settings = {name: np.asarray(value).item() for name, value in search.settings.items()}  # JSON lacks numpy's types

    with open_journal(out) as journal:
        extend = take_up(journal, out, settings, overwrite=overwrite, resume=resume)
        remove_drafts(out)  # the journal's lock shuts out other scans
        digests = {job.header.name: job.imagery for job in jobs}
        skipped = already_scanned(out, to, settings, digests) if extend else set()
        being_added = [job.header.name for job in jobs if job.header.name in skipped and journal.last_row(job.key)]
        skipped -= without_objects(out, to, being_added)
        jobs = [job for job in jobs if job.header.name not in skipped]
        report = partial(BatchReport, skipped=tuple(sorted(skipped)), min_score=search.min_score)
        if not jobs:
            log.info("%s already holds every scene, and is left as it is.", out)
            if preview:
                log.warning("%s is not drawn, since no scene was scanned.", preview)
            journal.discard()
            return report((), counts=dict.fromkeys(search.classes, 0))
        check_output(out, to, overwrite=overwrite or resume, extend=extend)

        keep_from = time.monotonic() + WORTH_RESUMING_S * journal.is_empty
        try:
            _scan(search, jobs, journal, scan_jobs, progress)
            _report_failures(jobs, any_scanned=bool(skipped))
            progress(f"Writing {out.name}", 1)
            if not (overwrite or resume):
                check_output(out, to, overwrite=False)  # again, since a scan can take hours
            scenes, counts = _write(search, settings, jobs, journal, out, to, extend)
        except SkyspotError as error:
            if time.monotonic() < keep_from or journal.is_empty:
                journal.discard()
                raise
            raise SkyspotError(f"{error}\nThe finished rows are kept: give --resume to go on from them.") from error
        journal.discard()
        preview_error = _draw(search, jobs, scenes, journal, preview) if preview else None
    _warn_of_overlap(scenes)
    return report(scenes, counts=counts, preview_error=preview_error)


def _make_jobs(search: Search, sources: Sequence[NamedSource]) -> list[Job]:
    """Look at every source's header first, so that what can be refused is refused before any work."""
    jobs = [survey(search, source) for source in sources]
    readable = [job for job in jobs if not job.error]
    if not readable:
        _report_failures(jobs, any_scanned=False)
    for job, area in zip(readable, areas_to_scan(search.aoi, [job.header for job in readable]), strict=True):
        job.area = area
    outside = [job.header.name for job in readable if job.area is not None and job.area.is_empty]
    if outside:
        log.info("Scenes outside --aoi, of which nothing is scanned: %d, such as %s.", len(outside), outside[0])
    return jobs


def _scan(search: Search, jobs: Sequence[Job], journal: Journal, scan_jobs: ScanJobs, progress: Progress) -> None:
    """Bring each job's rows in the journal to their end, or give the job an error."""
    pixels = np.array([job.header.width * job.header.height for job in jobs], float)
    done = np.array([last.fraction if (last := journal.last_row(job.key)) else 0.0 for job in jobs])
    unfinished = [job for job, fraction in zip(jobs, done, strict=True) if not job.error and fraction < 1]
    numbers = {job.key: number for number, job in enumerate(jobs)}

    def start_of(job: Job) -> Seam | None:
        last = journal.last_row(job.key)
        if last:
            log.info("%s: going on from %.0f%%.", job.header.name, 100 * last.fraction)
        return last.seam if last else None

    if not unfinished:
        return
    with closing(scan_jobs(search, unfinished, start_of)) as outcomes:
        for job, outcome in outcomes:
            if isinstance(outcome, Row):
                journal.add(job.key, outcome)
                done[numbers[job.key]] = outcome.fraction
                progress(job.header.name, (pixels * done).sum() / pixels.sum())
            else:
                job.error = str(outcome)
                done[numbers[job.key]] = 1


def _report_failures(jobs: Sequence[Job], any_scanned: bool) -> None:
    errors = [job.error for job in jobs if job.error]
    if len(errors) == len(jobs) and not any_scanned:
        others = f"None of the {len(jobs):,} scenes could be scanned. The first: " if len(jobs) > 1 else ""
        raise SkyspotError(others + errors[0])
    for error in errors:
        log.warning("Not scanned: %s", error)


def _write(
    search: Search, settings: Settings, jobs: Sequence[Job], journal: Journal, out: Path, to: str | None, extend: bool
) -> tuple[tuple[SceneReport, ...], dict[str, int]]:
    scenes = []
    counts = np.zeros(len(search.classes), int)
    points, oriented = search.finder.info.points, search.finder.info.architecture.oriented
    with open_writer(out, to, classes=search.classes, oriented=oriented, points=points, extend=extend) as writer:
        for job in jobs:
            if job.error:
                scenes.append(SceneReport(job.header, "failed", error=job.error))
            else:
                count, grounds = 0, []
                for row in journal.rows(job.key):
                    writer.append(job.header, row.objects)
                    counts += np.bincount(row.objects.labels, minlength=len(counts))
                    count += len(row.objects)
                    grounds.append(row.ground)
                recorded = json.dumps({**settings, IMAGERY: job.imagery})
                scenes.append(SceneReport(job.header, "scanned", count, all_ground(grounds), settings=recorded))
            writer.finish_scene(scenes[-1])
    return tuple(scenes), dict(zip(search.classes, counts.tolist(), strict=True))


def _warn_of_overlap(scenes: Sequence[SceneReport]) -> None:
    placed = [scene for scene in scenes if scene.scanned_area and crs_of(scene.header)]
    if len(placed) < 2:
        return
    from skyspot.scoring.counts import overlapping_scenes

    pairs = overlapping_scenes(
        {scene.header.name: place_area(scene.scanned_area, scene.header, LON_LAT) for scene in placed}
    )
    if pairs:
        log.warning(
            "Scenes overlap on the ground, such as %s and %s. An object there is listed once for each scene, so the "
            "total may count it twice: use `skyspot count`.",
            *pairs[0],
        )


def _draw(
    search: Search, jobs: Sequence[Job], scenes: Sequence[SceneReport], journal: Journal, path: Path
) -> str | None:
    """Draw the scene in which most was found. A failure is returned: raising would say that nothing was written."""
    counts = {number: scene.count for number, scene in enumerate(scenes) if scene.status == "scanned"}
    if not counts:
        log.warning("%s is not drawn, since no scene was scanned.", path)
        return None
    job = jobs[max(counts, key=counts.__getitem__)]
    if len(jobs) > 1:
        log.info("%s shows %s, the scene with the most objects.", path, job.header.name)
    objects = Detections.concatenate([row.objects for row in journal.rows(job.key)])
    try:
        search.result(objects, job.header, job.source).plot(path, overwrite=True)
    except SkyspotError as error:
        log.warning("The objects are saved, but the preview is not: %s", error)
        return str(error)
    return None
