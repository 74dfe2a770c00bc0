"""Find objects in imagery of any size: with a stored model, or with any function of a tile."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from skyspot.api.batch import BatchReport, scan_batch
from skyspot.api.jobs import ScanJobs, scan_here
from skyspot.api.models import find_model, open_model
from skyspot.api.result import Result
from skyspot.api.resuming import digest
from skyspot.api.search import Search, areas_to_scan
from skyspot.errors import SkyspotError, missing_extra
from skyspot.files import paths_among, user_path
from skyspot.formats.layers.label_files import SUBMISSION_FORMATS
from skyspot.formats.writing import check_output, output_format
from skyspot.imagery import Source, find_sources, open_scene
from skyspot.inference.finder import Finder
from skyspot.inference.passes import ONE_PASS, Passes
from skyspot.inference.scan import Predict, gather, start_rows
from skyspot.inference.workers import Workers, finish_in_order
from skyspot.progress import Progress, silent
from skyspot.spec import built_in
from skyspot.spec.metadata import ModelInfo


class Detector:
    """A model that is ready to run. Made by `load` and `train`."""

    def __init__(self, finder: Finder, file: Path, weights: Path | None = None) -> None:
        self.finder = finder
        self._file = file
        self._weights = weights
        self._digest = digest(file.read_bytes())

    @property
    def info(self) -> ModelInfo:
        return self.finder.info

    @property
    def classes(self) -> tuple[str, ...]:
        return self.info.classes

    def __repr__(self) -> str:
        return f"<Detector of {', '.join(self.classes)}, from {self._file}>"

    def detect(
        self,
        source: Source,
        *,
        min_score: float | None = None,
        tile_px: int | None = None,
        overlap_px: int | None = None,
        bands: Sequence[int] | None = None,
        gsd_m: float | None = None,
        aoi: str | Path | None = None,
        allow_enlarging: bool = False,
        scales: Sequence[float] = ONE_PASS.scales,
        flips: bool = False,
        progress: Progress = silent,
    ) -> Result:
        """Find each object in one scene: a path, URL, (H, W, bands) array or PIL image.

        Args:
            min_score: The lowest score to report. By default, the one at which the model's F1 was best.
            tile_px: The side of a tile, in pixels as the model sees them. By default, tiles are fitted to the scene.
            overlap_px: How far tiles overlap. By default, it follows the sizes of the objects that the model saw.
            bands: The bands to use, in the model's order, counted from 1.
            gsd_m: Metres per pixel, for a scene without georeferencing.
            aoi: A vector file of polygons. Only objects whose centres lie in them are reported.
            allow_enlarging: Accept a scene that is far coarser than the model's imagery.
            scales: Look at each of these multiples of the model's working scale, and merge what is found.
            flips: Look at the mirror images too.
        """
        min_score = self.info.min_score if min_score is None else min_score
        finder = self.finder.with_passes(Passes(tuple(scales), flips))
        search = Search(finder, self._digest, min_score, tile_px, overlap_px, bands, gsd_m, aoi, allow_enlarging)
        with search.open(source) as scene:
            (area,) = areas_to_scan(aoi, [scene.header])
            objects, ground = gather(finish_in_order(search.start_rows(scene, area)), scene.header.name, progress)
        return search.result(objects, scene.header, source, ground)

    def detect_to(
        self,
        sources: Source | Iterable[Source],
        out: str | Path,
        *,
        to: str | None = None,
        min_score: float | None = None,
        tile_px: int | None = None,
        overlap_px: int | None = None,
        bands: Sequence[int] | None = None,
        gsd_m: float | None = None,
        aoi: str | Path | None = None,
        allow_enlarging: bool = False,
        scales: Sequence[float] = ONE_PASS.scales,
        flips: bool = False,
        preview: str | Path | None = None,
        overwrite: bool = False,
        resume: bool = False,
        cluster: str | None = None,
        cluster_device: str | None = None,
        progress: Progress = silent,
    ) -> BatchReport:
        """Scan files, folders, patterns, list files or URLs into one output, in flat memory.

        A scene that cannot be read is listed as failed, and the rest are written. If none can be, that is an error.
        See `detect` for the options that the two share.

        Args:
            to: The output's format, where its suffix does not tell.
            preview: A picture to draw of the scene in which most was found. Should that fail, `out` stays.
            resume: Go on with an unfinished scan, or add the failed and new scenes to a finished one.
            cluster: Share the scenes among the workers of a Ray cluster: its HOST:PORT, or "local" to run one here.
            cluster_device: "cpu" or "cuda", for those workers. By default, the cluster's GPUs if it has any.
        """
        scan_jobs = scan_here if cluster is None else self._on_cluster(cluster, cluster_device)
        out, preview = user_path(out), user_path(preview) if preview else None
        given = [sources] if isinstance(sources, Source) else list(sources)
        named = find_sources(given)
        files = paths_among([*given, *(source.source for source in named), aoi, self._file])
        check_output(out, to, classes=self.classes, inputs=files, overwrite=overwrite or resume)
        if preview:
            from skyspot.report.style import check_picture

            check_picture(preview, inputs=files, overwrite=overwrite or resume)
        if min_score is None:
            submitting = output_format(out, to) in SUBMISSION_FORMATS
            min_score = self.finder.scoring_floor if submitting else self.info.min_score
        finder = self.finder.with_passes(Passes(tuple(scales), flips))
        search = Search(finder, self._digest, min_score, tile_px, overlap_px, bands, gsd_m, aoi, allow_enlarging)
        return scan_batch(
            search,
            named,
            out,
            to=to,
            preview=preview,
            overwrite=overwrite,
            resume=resume,
            scan_jobs=scan_jobs,
            progress=progress,
        )

    def _on_cluster(self, address: str, device: str | None) -> ScanJobs:
        if find_spec("ray") is None:
            raise missing_extra("--cluster", "ray", "cluster")
        from skyspot.api.cluster import Cluster

        return Cluster(address, device, self._file, self._weights).scan


def load(model: str | Path | None = None, device: str | None = None) -> Detector:
    """Open a run folder, a model file, or else the built-in model, by default on the best device present."""
    model = built_in.FILE if model is None else model
    files = find_model(model)
    finder = Finder(*open_model(model, device))
    return Detector(finder, files.export or files.need_weights("detecting"), files.weights)


def scan(
    source: Source,
    predict: Predict,
    *,
    tile_px: int = 640,
    overlap_px: int | None = None,
    min_score: float | None = None,
    classes: Sequence[str] | None = None,
    bands: Sequence[int] | None = None,
    gsd_m: float | None = None,
    aoi: str | Path | None = None,
    progress: Progress = silent,
) -> Result:
    """Run any detector over a scene of any size, and get each object once.

    Args:
        predict: Called on this thread with each tile's (H, W, bands) values as stored, unless the tile is all nodata.
            It returns `Detections` in the tile's pixels, with its own duplicates already suppressed.
        tile_px: The side of a tile. Along a shorter side of the scene, tiles are as long as that side.
        overlap_px: By default, a fifth of the tile. It is best a little more than the size of the objects.
        min_score: The lowest score to report, applied after merging.
        classes: The name of each label. By default, the labels' numbers.
        gsd_m: Metres per pixel, by which objects in a scene without georeferencing are measured.
    """
    if overlap_px is None:
        overlap_px = tile_px // 5
    with open_scene(source, bands=bands, gsd_m=gsd_m) as scene:
        header = scene.header
        (area,) = areas_to_scan(aoi, [header])
        rows = start_rows(scene, predict, tile_px, overlap_px, Workers(threads=0), area=area)
        objects, ground = gather(finish_in_order(rows), header.name, progress)
    if classes is None:
        classes = [str(label) for label in range(objects.labels.max(initial=0) + 1)]
    unnamed = objects.labels[(objects.labels < 0) | (objects.labels >= len(classes))]
    if len(unnamed):
        raise SkyspotError(f"`predict` gave the label {unnamed[0]}, but labels must be from 0 to {len(classes) - 1}.")
    if min_score is not None:
        objects = objects[objects.scores >= min_score]
    return Result.of(objects, classes, header, source, bands=bands, scanned_area=ground)
