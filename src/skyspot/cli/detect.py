"""`skyspot detect`."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from skyspot.cli.console import messages, print_json, print_table, progress_bar
from skyspot.cli.options import Bands, Device, Flips, Gsd, Json, Overwrite, Scales, parse_bands, parse_scales
from skyspot.files import user_path
from skyspot.progress import Progress
from skyspot.spec import built_in

SOME_FAILED = 1
INTERRUPTED = 130


def detect(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Images, folders, patterns, list files or URLs.")],
    out: Annotated[Path, Option("--out", "-o", metavar="OUT", help="The output. Its suffix picks the format.")],
    model: Annotated[
        str | None,
        Option("--model", "-m", metavar="MODEL", help=f"A run folder or model file. Default: {built_in.NAME}."),
    ] = None,
    to: Annotated[
        str | None, Option(metavar="FORMAT", help="A format with no suffix: yolo, voc, dota, visdrone.")
    ] = None,
    min_score: Annotated[float | None, Option(metavar="S", help="Default: the model's best-F1 score.")] = None,
    tile: Annotated[int | None, Option(metavar="PX", help="The side of a tile. Default: fitted to the scene.")] = None,
    overlap: Annotated[int | None, Option(metavar="PX", help="Default: from the sizes of the model's objects.")] = None,
    aoi: Annotated[str | None, Option(metavar="FILE|all", help="Scan only inside these polygons.")] = None,
    gsd: Gsd = None,
    bands: Bands = None,
    allow_enlarging: Annotated[
        bool, Option("--allow-enlarging", help="Accept imagery that is far coarser than the model's.")
    ] = False,
    scales: Scales = "1",
    flips: Flips = False,
    preview: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the result on the scene.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with a stopped scan, or add the failed and new scenes to a finished one.")
    ] = False,
    cluster: Annotated[
        str | None,
        Option(metavar="ADDRESS|local", help="Share the scenes among a Ray cluster's workers; local runs one here."),
    ] = None,
    overwrite: Overwrite = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Find objects in imagery of any size, and write a map layer or a table."""
    from skyspot.api.detect import load
    from skyspot.formats.writing import EXTENDABLE_FORMATS, check_output, output_format

    check_output(user_path(out), to, overwrite=overwrite or resume)
    with _held_back("skyspot.api.models") as notices:
        detector = load(model, device if cluster is None else "cpu")
    if cluster is not None:
        notices.clear()  # the model runs on the workers, which give their own
    try:
        with progress_bar() as bar:
            progress = _announcing(notices, bar)
            report = detector.detect_to(
                sources,
                out,
                to=to,
                min_score=min_score,
                tile_px=tile,
                overlap_px=overlap,
                bands=parse_bands(bands),
                gsd_m=gsd,
                aoi=aoi,
                allow_enlarging=allow_enlarging,
                scales=parse_scales(scales),
                flips=flips,
                preview=preview,
                overwrite=overwrite,
                resume=resume,
                cluster=cluster,
                cluster_device=device,
                progress=progress,
            )
    except KeyboardInterrupt:
        messages.print("Stopped. To go on from the last finished row, repeat the command with --resume.")
        raise Exit(INTERRUPTED) from None

    total = sum(report.counts.values())
    if as_json:
        scenes = [
            {"image": scene.header.name, "status": scene.status, "error": scene.error}
            | {"count": None if scene.error else scene.count}
            for scene in report.scenes
        ]
        figures = {"min_score": report.min_score, "objects": total, "classes": report.counts}
        print_json({"out": str(out), **figures, "scenes": scenes, "skipped": report.skipped})
    elif report.scenes:
        if total:
            print_table(["class", "objects"], [(name, f"{count:,}") for name, count in report.counts.items() if count])
        tally = {"scanned": len(report.scenes) - len(report.failed), "failed": len(report.failed)}
        tally["scanned earlier"] = len(report.skipped)
        words = ", ".join(f"{count:,} {status}" for status, count in tally.items() if count)
        print(f"Wrote {out}. Objects scoring {report.min_score:.3g} or more: {total:,}. Scenes: {words}.")
    if report.failed and output_format(out, to) in EXTENDABLE_FORMATS:
        messages.print("To scan only the failed scenes, repeat the command with --resume.")
    if report.failed or report.preview_error:
        raise Exit(SOME_FAILED)


@contextmanager
def _held_back(logger_name: str) -> Iterator[list[logging.LogRecord]]:
    """Collect a logger's notices in place of showing them."""
    logger = logging.getLogger(logger_name)
    notices: list[logging.LogRecord] = []

    def hold(notice: logging.LogRecord) -> bool:
        notices.append(notice)
        return False

    logger.addFilter(hold)
    try:
        yield notices
    finally:
        logger.removeFilter(hold)


def _announcing(notices: list[logging.LogRecord], bar: Progress) -> Progress:
    """Show `notices` only once work is under way, so that bad input gets its one message and no other."""

    def progress(description: str, fraction: float) -> None:
        while notices:
            logging.getLogger(notices[0].name).handle(notices.pop(0))
        bar(description, fraction)

    return progress
