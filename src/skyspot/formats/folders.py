"""The images of a data set's folder, and the splits that its folders and lists declare."""

import glob
import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import SPLITS, usual_spelling
from skyspot.formats.names import IMAGE_FOLDER, ImageFile, ImageNames
from skyspot.formats.text import listed, read_lines
from skyspot.imagery import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

NEGATIVE_FOLDER = "negative image set"
LIST_FOLDERS = ("splits", "ImageSets/Main", "ImageSets", "Main", ".")
SPLIT_NAME = re.compile(
    r"(?:^|[^a-z])(?:(train(?:val|ing)?)|(val(?:id|idation)?)|(test(?:ing)?))"
    r"(?:[^a-z]*(?:dev|challenge|set|data|images|labels|annotations|coco))*[^a-z]*$"
)


def split_named(name: str) -> str | None:
    """The split that a name such as `val2017` or `VisDrone2019-DET-test-dev` declares."""
    match = SPLIT_NAME.search(name.lower())
    return SPLITS[match.lastindex - 1] if match and match.lastindex else None


def split_of_file(path: Path) -> str | None:
    """The split that one of several whole label files is for: `val.csv`, or `val/labels.csv`."""
    return split_named(path.stem) or split_named(path.parent.name)


def children(folder: Path, suffixes: Collection[str] = ()) -> tuple[list[Path], list[Path]]:
    """A folder's own subfolders, and its files with these suffixes, in order and without hidden ones.

    Links count as what they lead to.
    """
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry.name, entry.is_dir()) for entry in listing)
    except OSError as error:
        raise SkyspotError(f"{folder} could not be read: {error.strerror}. Check its permissions.") from None
    shown, endings = [entry for entry in entries if not entry[0].startswith((".", "__MACOSX"))], tuple(suffixes)
    files = [name for name, is_folder in shown if not is_folder and name.lower().endswith(endings)]
    # GDAL keeps its notes on an image in an .aux.xml file.
    files = [name for name in files if not name.endswith(".aux.xml")]
    return [folder / name for name, is_folder in shown if is_folder], [folder / name for name in files]


def files_below(folder: Path, suffixes: Collection[str], above: frozenset[Path] = frozenset()) -> list[Path]:
    if (real := folder.resolve()) in above:  # a link back to a parent
        return []
    folders, files = children(folder, suffixes)
    return files + [file for below in folders for file in files_below(below, suffixes, above | {real})]


def split_folders(root: Path) -> list[Path]:
    """Where a data set keeps its folders of images and labels: at its root, or under each split's name."""
    named = [folder for folder in children(root)[0] if split_named(folder.name)]
    return [root, *(folder for folder in named if not IMAGE_FOLDER.fullmatch(folder.name))]


def find_images(data: Path) -> list[ImageFile]:
    """The images that a file, a pattern or a folder names. In a folder, `images` and its like come before the rest."""
    if data.is_dir():
        folders = [
            folder
            for parent in split_folders(data)
            for folder in children(parent)[0]
            if IMAGE_FOLDER.fullmatch(folder.name) or folder.name == NEGATIVE_FOLDER
        ]
        paths = [path for folder in folders or [data] for path in files_below(folder, IMAGE_SUFFIXES)]
        splits = {folder: _folder_split(folder, data) for folder in {path.parent for path in paths}}
        files = named_images(paths, [splits[path.parent] for path in paths])
    else:
        matches = map(Path, sorted(glob.glob(str(data), recursive=True)))  # noqa: PTH207 (may be absolute)
        paths = [data] if data.is_file() else [path for path in matches if path.suffix.lower() in IMAGE_SUFFIXES]
        files = named_images(paths, [None] * len(paths))
    if not files:
        raise SkyspotError(f"{data} holds no images. Give the folder that holds both the images and their labels.")
    return files


def named_images(paths: Sequence[Path], splits: Sequence[str | None]) -> list[ImageFile]:
    """Name images by their paths below the folder that they share."""
    whole = [os.path.abspath(path) for path in paths]  # noqa: PTH100 (drops `..` without following links)
    try:
        start = len(os.path.commonpath([path.rpartition(os.sep)[0] + os.sep for path in whole]))
    except ValueError:  # there are none, or they are on several of Windows' drives, which then name the first folder
        start, whole = 0, [path.replace(":", "") for path in whole]
    names = [path[start:].replace(os.sep, "/").lstrip("/") for path in whole]
    return [ImageFile(*fields) for fields in zip(names, paths, splits, strict=True)]


def with_listed_splits(files: list[ImageFile], root: Path) -> list[ImageFile]:
    """Apply `train.txt`, `val.txt` and `test.txt`, where `root` has them."""
    for folder in (root / name for name in LIST_FOLDERS):
        texts = {usual_spelling(path.stem): path for path in children(folder, [".txt"])[1]} if folder.is_dir() else {}
        if lists := {name: texts[name] for name in (*SPLITS, "trainval") if name in texts}:
            break
    else:
        return files
    names = ImageNames(dict(enumerate(files)))
    members = {}
    for split, path in lists.items():
        lines = [line for _, line in read_lines(path)]
        found = names.match(lines, path)
        members[split] = found.values()
        if absent := [line for line in lines if line not in found]:
            log.warning(f"{path} lists {len(absent):,} images that are not there: {listed(absent, 3)}.")
    splits, repeated = first_split(members)
    splits = dict.fromkeys(members.get("trainval", ()), "train") | splits
    return [
        file._replace(split=splits.get(at, file.split), in_two_splits=at in repeated) for at, file in enumerate(files)
    ]


def first_split(members: Mapping[str, Iterable[int]]) -> tuple[dict[int, str], set[int]]:
    """Each image's split, and those declared twice. They keep the earlier, so that no score is on training images."""
    splits: dict[int, str] = {}
    repeated = {
        index for split in SPLITS for index in members.get(split, ()) if splits.setdefault(index, split) != split
    }
    return splits, repeated


def _folder_split(folder: Path, root: Path) -> str | None:
    return next(filter(None, map(split_named, folder.relative_to(root).parts)), None)
