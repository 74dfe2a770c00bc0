"""Telling from DATA, and any --labels, where the images and labels are and which format they are in."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from skyspot.errors import SkyspotError
from skyspot.formats.csv_labels import CSV_SUFFIXES, has_labels
from skyspot.formats.folders import children, files_below, split_folders, split_of_file
from skyspot.formats.names import IMAGE_FOLDER
from skyspot.formats.options import FORMATS, ReadOptions
from skyspot.formats.sheet import NOT_LABELS
from skyspot.formats.text import check_file, listed, read_start
from skyspot.formats.vector import VECTOR_SUFFIXES
from skyspot.formats.yolo import YAML_SUFFIXES
from skyspot.imagery import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

MAX_DEPTH = 3
FILES_LOOKED_AT = 50
# Folders of one label file for each image, in order of preference, and their text files' format if none tells.
LABEL_FOLDERS = {r"ground.?truth": "nwpu", r"labeltxt.*": "dota", r"annotations?": "visdrone", r"labels?": "yolo"}
NUMBER = r"[-+]?[\d.]+(?:e[-+]?\d+)?"
FIRST_LINES = {
    "nwpu": rf"\(\s*{NUMBER}\s*[,;\t]",
    "dota": rf"imagesource\s*:|gsd\s*:|({NUMBER}\s+){{8}}[^\d\s.-]",
    "visdrone": rf"({NUMBER} *[,;\t] *){{7}}{NUMBER},?$",
    "yolo": rf"{NUMBER}(\s+{NUMBER}){{4,}}$",
}
HIT_UAV_FOLDERS = ("normal_xml", "rotate_xml")


class Layout(NamedTuple):
    """Where a data set's parts are. `images` is a folder, an image, a pattern or a `data.yaml`."""

    format: str
    labels: tuple[Path, ...]
    images: Path

    def __str__(self) -> str:
        return f"{self.format} labels in {listed(self.labels, 3)}"


def find_layout(data: Path, options: ReadOptions) -> Layout:
    wanted = options.format and options.format.lower()
    if wanted not in (None, *FORMATS):
        raise SkyspotError(f"--format {options.format}: no such format. Choose from {', '.join(FORMATS)}.")
    if not data.exists() and not (options.labels and re.search(r"[*?[]", str(data))):
        raise SkyspotError(f"{data} does not exist. Check the path.")
    if options.labels:
        if data.is_file() and data.suffix.lower() in (".json", *YAML_SUFFIXES, *CSV_SUFFIXES, *VECTOR_SUFFIXES):
            raise SkyspotError(f"{data} is a label file itself. With --labels, give the images as DATA.")
        found = [_given_labels(Path(options.labels), data, wanted)]
    elif data.is_dir():
        found = _search(data, options.oriented, MAX_DEPTH)
        if not found and (cvat := data / "annotations.xml").is_file():
            found = [_given_labels(cvat, data, wanted)]
    elif data.suffix.lower() in IMAGE_SUFFIXES:
        suffixes = (*VECTOR_SUFFIXES, *CSV_SUFFIXES, ".xml", ".txt")
        beside = (path for suffix in suffixes if (path := data.with_suffix(suffix)).is_file())
        found = [Layout(file_format(path), (path,), data) for path in beside]
    else:
        folder = data.absolute().parent.name
        in_folder = any(re.fullmatch(name, folder, re.IGNORECASE) for name in LABEL_FOLDERS)
        root = Path(os.path.normpath(data.parent / "..")) if in_folder else data.parent
        found = [_given_labels(data, root, wanted)]

    aoi = options.aoi and Path(options.aoi).resolve()
    if options.labels and Path(options.labels).resolve() == aoi:
        raise SkyspotError(f"--aoi and --labels are both {options.aoi}. Name the area's layer, as {options.aoi}:LAYER.")
    found = [layout._replace(labels=tuple(path for path in layout.labels if path.resolve() != aoi)) for layout in found]
    layout = next((layout for layout in found if layout.labels and wanted in (None, layout.format)), None)
    if layout is None:
        others = f" It has {listed(found)}." if wanted and found else ""
        raise SkyspotError(
            f"{data}: no {wanted or 'known kind of'} labels were found.{others} Name them with --labels, or give a "
            "folder that has `images` beside `labels`, `labelTxt` or `Annotations`, a COCO JSON or a data.yaml."
        )
    _refuse_rival_files(layout)
    others = listed((other for other in found if other is not layout and other.labels), 3)
    log.info(f"Reading {layout}" + (f", and not {others} (--format or --labels picks another)." if others else "."))
    return layout


def text_format(files: Sequence[Path]) -> str | None:
    """The format of text files, from the first line that tells."""
    for path in islice(
        (path for path in files if len(files) == 1 or path.stem.lower() not in NOT_LABELS), FILES_LOOKED_AT
    ):
        for line in read_start(path).splitlines():
            for name, pattern in FIRST_LINES.items():
                if re.match(pattern, line.replace('"', "").strip(), re.IGNORECASE):
                    return name
    return None


def _given_labels(labels: Path, images: Path, wanted: str | None) -> Layout:
    if not labels.is_dir() or labels.suffix.lower() == ".gdb":
        check_file(labels)
        is_yaml = labels.suffix.lower() in YAML_SUFFIXES
        return Layout(wanted or file_format(labels), (labels,), labels if is_yaml else images)
    found = wanted or _folder_format(labels) or "yolo"
    if found in ("coco", "csv", "vector"):
        raise SkyspotError(f"{labels} is a folder, but {found} labels are one file. Give that file to --labels.")
    return Layout(found, (labels,), images)


def file_format(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return "vector" if re.search(r'"(FeatureCollection|Feature)"', read_start(path)) else "coco"
    if suffix == ".txt":
        return text_format([path]) or ("csv" if has_labels(path) else "yolo")
    if suffix == ".xml" and "<annotations>" in read_start(path):
        raise SkyspotError(f"{path} is in CVAT's own format. Export the labels as COCO, PASCAL VOC or YOLO instead.")
    if suffix in (".xlsx", ".xls", ".ods"):
        raise SkyspotError(f"{path} is a workbook. Save its sheet of labels as CSV (UTF-8), and give that.")
    by_suffix = {".xml": "voc"} | dict.fromkeys(YAML_SUFFIXES, "yolo") | dict.fromkeys(CSV_SUFFIXES, "csv")
    return by_suffix.get(suffix, "vector")


def _folder_format(folder: Path, default: str | None = None) -> str | None:
    """The format of a folder that has a label file for each image. `default` is for text files that do not tell."""
    if folder.name.lower().startswith("labeltxt"):  # its lines cannot be told from YOLO's if classes are numbers
        return "dota"
    xml = files_below(folder, [".xml"])
    if xml and (default or any("<annotation" in read_start(path) for path in xml[:FILES_LOOKED_AT])):
        return "voc"
    texts = files_below(folder, [".txt"])
    return text_format(texts) or (default if texts else None)


def _search(root: Path, oriented: bool, depth: int) -> list[Layout]:
    """The labels that a folder offers, best first. Failing any, those of the one data set further down."""
    upright, turned = (root / name / "Annotations" for name in HIT_UAV_FOLDERS)
    if upright.is_dir() and turned.is_dir():
        return [
            Layout("voc", (path,), upright.parent) for path in ((turned, upright) if oriented else (upright, turned))
        ]
    if found := list(_layouts(root, oriented)):
        return found
    below = {folder: _search(folder, oriented, depth - 1) for folder in (children(root)[0] if depth else ())}
    below = {folder: found for folder, found in below.items() if found}
    if len(below) > 1:
        raise SkyspotError(
            f"{root} holds several data sets: {listed(folder.name for folder in below)}. Give one of them."
        )
    return next(iter(below.values()), [])


def _layouts(root: Path, oriented: bool) -> Iterator[Layout]:
    parents = split_folders(root)
    subfolders = [children(parent)[0] for parent in parents]
    yamls = [path for path in children(root, YAML_SUFFIXES)[1] if _lists_images(path)]
    label_folders: list[Path] = []
    for name, default in LABEL_FOLDERS.items():
        named = ([path for path in folders if re.fullmatch(name, path.name, re.IGNORECASE)] for folders in subfolders)
        sources = tuple(_dior_folder(paths[0], oriented) for paths in named if paths)
        label_folders += sources
        if default == "yolo" and yamls:
            settings = min(yamls, key=lambda path: path.stem != "data")
            yield Layout("yolo", (settings,), settings)
        elif found := next(filter(None, (_folder_format(source, default) for source in sources)), None):
            yield Layout(found, sources, root)

    with_images = parents + [path for folders in subfolders for path in folders if IMAGE_FOLDER.fullmatch(path.name)]
    beside = _files_in(with_images, (".xml", ".txt"))
    stems = {path.stem for path in _files_in(with_images, IMAGE_SUFFIXES)} if beside else set()
    beside = [path for path in beside if path.stem in stems]
    xml = [path for path in beside if path.suffix.lower() == ".xml"]
    if any("<annotation" in read_start(path) for path in xml[:FILES_LOOKED_AT]):
        yield Layout("voc", _outermost(xml), root)
    if found := text_format(texts := [path for path in beside if path.suffix.lower() == ".txt"]):
        yield Layout(found, _outermost(texts), root)

    single = _files_in(with_images + label_folders, (".json", *CSV_SUFFIXES, *VECTOR_SUFFIXES))
    formats = {path: file_format(path) for path in single if not path.name.endswith(".scenes.csv")}
    for name, tells in (("coco", _looks_like_coco), ("csv", has_labels), ("vector", Path.exists)):
        paths = [path for path, found in formats.items() if found == name]
        # A lone file is read even if it looks wrong, since its reader can say what is wrong with it.
        lone = len(formats) == len(paths) == 1 and _files_in(with_images, IMAGE_SUFFIXES)
        if sources := tuple(paths if lone else filter(tells, paths)):
            yield Layout(name, sources, root)


def _files_in(folders: Sequence[Path], suffixes: Collection[str]) -> list[Path]:
    return [path for folder in folders for path in children(folder, suffixes)[1]]


def _lists_images(path: Path) -> bool:
    return bool(re.search(r"""\b(train|val)["']?\s*:""", read_start(path), re.IGNORECASE))


def _looks_like_coco(path: Path) -> bool:
    other_task = path.name.startswith(("captions_", "person_keypoints_"))
    return not other_task and bool(re.search(r'"(images|annotations|licenses)"\s*:', read_start(path)))


def _outermost(files: Sequence[Path]) -> tuple[Path, ...]:
    folders = dict.fromkeys(path.parent for path in files)
    return tuple(folder for folder in folders if not any(parent in folders for parent in folder.parents))


def _dior_folder(folder: Path, oriented: bool) -> Path:
    """DIOR keeps upright and oriented boxes in two folders, each with a file for every image."""
    upright, turned = folder / "Horizontal Bounding Boxes", folder / "Oriented Bounding Boxes"
    return turned if turned.is_dir() and oriented else upright if upright.is_dir() else folder


def _refuse_rival_files(layout: Layout) -> None:
    """Several whole label files belong together only where each is for one split."""
    if layout.format in ("coco", "csv", "vector") and len(layout.labels) > 1:
        splits = [split_of_file(path) for path in layout.labels]
        if None in splits or len(set(splits)) < len(splits):
            raise SkyspotError(f"There are several label files: {listed(layout.labels)}. Choose one with --labels.")
