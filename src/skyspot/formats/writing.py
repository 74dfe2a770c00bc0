"""Write objects to any output format, whole or not at all."""

import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from skyspot.errors import SkyspotError
from skyspot.files import DRAFT_PREFIX, refuse_existing, replacing
from skyspot.formats.layers import csv_table, geojson, geopackage, label_files, scenes
from skyspot.formats.layers.ground import crs_of
from skyspot.formats.layers.layer import Contents, Layer, printable
from skyspot.formats.layers.spool import SceneReport, Spool
from skyspot.geometry import Detections
from skyspot.imagery import SceneHeader

MAP_FORMATS = ("gpkg", "geojson", "fgb", "parquet", "shp")
FOLDER_FORMATS = ("yolo", "voc", "dota", "visdrone")
FORMATS = (*MAP_FORMATS, "csv", "coco", *FOLDER_FORMATS)
SUFFIXES = {f".{name}": name for name in (*MAP_FORMATS, "csv")} | {".geoparquet": "parquet", ".json": "coco"}
EXTENDABLE_FORMATS = ("gpkg", "geojson", "csv")
LABEL_SUFFIXES = {".txt", ".xml", ".yaml"}
FILE_MANAGER_NOTES = {".DS_Store", "Thumbs.db", "desktop.ini"}  # left in a folder just by looking at it
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
SHAPEFILE_INDEXES = (".qix", ".sbn", ".sbx")


class Writer:
    """Takes objects scene by scene. Made by `open_writer`."""

    def __init__(self, out: Path, format_name: str, spool: Spool) -> None:
        self._out, self._format, self._spool = out, format_name, spool

    def append(self, header: SceneHeader, objects: Detections) -> None:
        """Add objects, in scene pixels. A scene may come in many parts, but scenes come one after another."""
        _refuse_unplaced(self._out, self._format, [header])
        self._spool.append(header, objects)

    def finish_scene(self, report: SceneReport) -> None:
        """Enter a scene in the table of scenes. A failed one keeps none of its objects."""
        if report.status == "scanned":
            _refuse_unplaced(self._out, self._format, [report.header])
        self._spool.finish_scene(report)


def output_format(out: Path, to: str | None = None) -> str:
    """One of `FORMATS`: the one named, or else the one that the suffix stands for."""
    suffix = out.suffix.lower()
    implied = SUFFIXES.get(suffix)
    name = to.lower() if to else implied
    if name is None:
        raise SkyspotError(
            f"{out}: its name does not tell the format. End it with one of {', '.join(SUFFIXES)}, "
            f"or give --to with one of {', '.join(FOLDER_FORMATS)}."
        )
    if name not in FORMATS:
        raise SkyspotError(f"--to {to}: no such format. Choose from {', '.join(FORMATS)}.")
    if implied not in (None, name) and (suffix, name) != (".json", "geojson"):
        raise SkyspotError(f"{out}: the suffix means {implied}, but --to says {name}. Change one of them.")
    if name in ("shp", "fgb") and out.suffix != f".{name}":  # GDAL would write under another name
        raise SkyspotError(f"{out}: this format needs a name that ends with .{name}, in lower case.")
    return name


def check_output(
    out: str | Path,
    to: str | None = None,
    *,
    headers: Sequence[SceneHeader] = (),
    inputs: Iterable[str | Path] = (),
    classes: Sequence[str] = (),
    overwrite: bool,
    extend: bool = False,
) -> None:
    """Raise every refusal that can come before any work. `inputs` are the files that the job reads."""
    out = Path(out)
    name = output_format(out, to)
    if extend and out.exists() and name not in EXTENDABLE_FORMATS:
        raise SkyspotError(
            f"{out} is complete, and scenes can be added only to {', '.join(EXTENDABLE_FORMATS)} files. "
            "Write the other scenes to another name, or give --overwrite to scan them all again."
        )
    parts = [out, *(out.with_suffix(suffix) for suffix in SHAPEFILE_PARTS if name == "shp")]
    inputs = list(inputs)
    for part in parts:
        refuse_input(part, inputs)
        refuse_existing(part, overwrite or extend)
    _refuse_unreplaceable(out, name)
    _refuse_unplaced(out, name, headers)
    if classes and name in FOLDER_FORMATS:
        label_files.check_classes(classes, name)
    if name in ("coco", *FOLDER_FORMATS):
        label_files.check_names(headers)


def refuse_input(out: Path, inputs: Iterable[str | Path]) -> None:
    """Stop if writing `out` would replace one of `inputs`, under any of its names. URLs among them are passed over."""
    if not out.exists():
        return
    for given in inputs:
        with suppress(OSError):
            path, _ = geopackage.split_layer(given)
            if out.samefile(path) or (out.is_dir() and out.resolve() in path.resolve(strict=True).parents):
                raise SkyspotError(f"{out}: writing there would replace the input {path}. Choose another name.")


@contextmanager
def open_writer(
    out: str | Path,
    to: str | None = None,
    *,
    classes: Sequence[str],
    scored: bool = True,
    oriented: bool = False,
    points: bool = False,
    extend: bool = False,
) -> Iterator[Writer]:
    """Collect objects, and write `out` once the block ends without error. Call `check_output` first.

    An existing output is replaced. With `extend` it is added to as it stands, edits and all, and a scene that is
    reported again takes its row in the table of scenes.
    """
    out = Path(out)
    name = output_format(out, to)
    contents = Contents(tuple(classes), scored, oriented, points)
    # The spool is on the output's disk, since the system's temporary folder may be held in memory.
    with replacing(out) as draft:
        with _spool_beside(draft).open("w+b") as file:
            spool = Spool(file, oriented)
            yield Writer(out, name, spool)
            layer = Layer(replace(contents, flagged=spool.flagged), spool, out if extend and out.exists() else None)
            _refuse_unreplaceable(out, name)  # again, since a scan can take hours
            _write(layer, name, draft, out)
        _spool_beside(draft).unlink()
        _clear_earlier(out, name, draft)


def remove_drafts(out: Path) -> None:
    """Delete what killed writers of `out` left behind. The caller must know that none is still at work."""
    for folder in out.parent.glob(f"{DRAFT_PREFIX}*"):
        with suppress(OSError):  # in a shared folder, it may be someone else's
            if _spool_beside(folder / out.name).exists() or (folder / out.name).exists():
                shutil.rmtree(folder)


def scanned_scenes(out: str | Path, to: str | None = None) -> dict[str, str]:
    """The scenes that an existing output holds in full, each with its `SceneReport.settings`."""
    out = Path(out)
    if output_format(out, to) == "gpkg":
        rows = geopackage.read_scenes(out)
    else:
        rows = scenes.read_csv(out) if scenes.beside(out).exists() else None
    if rows is None:
        raise SkyspotError(
            f"{out} has no table of scenes to tell what was scanned. Choose another name, or give --overwrite."
        )
    return {row["image"]: row["settings"] or "" for row in rows if row["status"] == "scanned"}


def without_objects(out: Path, to: str | None, names: Collection[str]) -> set[str]:
    """Those of the scenes that only the table beside `out` holds.

    That table is replaced just before `out` is, so a kill in between leaves it ahead. A GeoPackage is one file.
    """
    reader = {"csv": csv_table, "geojson": geojson}.get(output_format(out, to))
    if not (names and reader):
        return set()
    held = reader.image_names(out)
    return {name for name in names if printable(name) not in held}


def _spool_beside(draft: Path) -> Path:
    return draft.with_name(f"{draft.name}.spool")


def _write(layer: Layer, name: str, draft: Path, out: Path) -> None:
    match name:
        case "gpkg":
            geopackage.write(layer, draft, earlier=out)
        case "geojson":
            geojson.write(layer, draft)
        case "csv":
            csv_table.write(layer, draft)
        case "fgb" | "parquet" | "shp":
            from skyspot.formats.layers import arrow  # slow to import

            arrow.WRITERS[name](layer, draft)
        case _:
            label_files.write(layer, draft, name)
    if name != "gpkg" and layer.reported:
        scenes.write_csv(layer, scenes.beside(draft))


def _clear_earlier(out: Path, name: str, draft: Path) -> None:
    """Remove what belongs to an earlier output, and would not simply be replaced."""
    if out.is_dir():
        shutil.rmtree(out)
    if not scenes.beside(draft).exists():
        scenes.beside(out).unlink(missing_ok=True)
    if name == "shp":
        for suffix in SHAPEFILE_INDEXES:
            out.with_suffix(suffix).unlink(missing_ok=True)


def _refuse_unreplaceable(out: Path, name: str) -> None:
    if name not in FOLDER_FORMATS:
        if out.is_dir():
            raise SkyspotError(f"{out} is a folder, but {name} is written as a file. Choose another name.")
        _refuse_locked(out)
        if name == "gpkg":
            geopackage.check_replaceable(out)
    elif out.is_file():
        raise SkyspotError(f"{out} is a file, but {name} is written as a folder. Choose another name.")
    elif out.name in ("", "..") or out.resolve() == Path.cwd().resolve():
        raise SkyspotError(f"{out}: {name} is written as a folder of its own. Name a new one.")
    else:
        for path in out.rglob("*"):
            if not (path.is_dir() or path.suffix in LABEL_SUFFIXES or path.name in FILE_MANAGER_NOTES):
                raise SkyspotError(
                    f"{out} holds more than labels ({path.relative_to(out)}), and would be replaced as a whole. "
                    "Choose another folder."
                )


def _refuse_locked(out: Path) -> None:
    """A spreadsheet on Windows locks its file. The table of scenes would be replaced, and the objects would not."""
    try:
        if out.exists():
            out.open("r+b").close()
    except OSError as error:
        raise SkyspotError(
            f"{out} cannot be replaced: {error.strerror}. Close it in any other program, or choose another name."
        ) from error


def _refuse_unplaced(out: Path, name: str, headers: Iterable[SceneHeader]) -> None:
    for header in headers:
        if name in MAP_FORMATS and crs_of(header) is None:
            raise SkyspotError(
                f"{header.name} has no georeferencing, so its objects have no place in the map layer {out.name}. "
                "Write a .csv file, which is in pixels, or georeference the image first."
            )
