"""Finding the image that a label file means by a name, and the class or column that a person means by a word."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from skyspot.errors import SkyspotError
from skyspot.formats.text import listed
from skyspot.imagery import IMAGE_SUFFIXES

IMAGE_FOLDER = re.compile(r"images?|imgs?|jpegimages.*|positive image set", re.IGNORECASE)
FOLDERS_ABOVE = 2
Parts = tuple[str, ...]


class ImageFile(NamedTuple):
    """An image that was found, but not yet opened."""

    name: str
    path: Path
    split: str | None = None
    in_two_splits: bool = False


def plain(word: str) -> str:
    """A word without the case, spaces and punctuation that differ from one tool to the next."""
    return re.sub(r"[\W_]+", "", tidy(word).casefold()) or word


def meant_by(word: str, names: Collection[str]) -> list[str]:
    """The name that is spelt as `word` is, or else all that are the same when `plain`."""
    return [word] if word in names else [name for name in names if plain(name) == plain(word)]


def tidy(name: str) -> str:
    """A name with one form for each letter, and with plain spaces for any that are odd or unprintable."""
    letters = unicodedata.normalize("NFKC", name)
    return " ".join("".join(" " if unicodedata.category(c) in ("Cc", "Cs") else c for c in letters).split())


def natural_order(name: str) -> list[int | str]:
    """A sorting key that puts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,9})", name.casefold()))]


class ImageNames:
    """Matches written names to images by the longest ending that they share.

    A name may be bare, relative, or absolute on another machine. Failing that, letter case, the file's suffix and
    folders such as `images` are disregarded.
    """

    def __init__(self, files: Mapping[int, ImageFile]) -> None:
        self._files = files

    def match(self, written_names: Iterable[str], place: object) -> dict[str, int]:
        """The index of each name's image. Names with no image are absent; an ambiguous one is refused."""
        claims: dict[int, list[tuple[tuple[bool, int], str]]] = defaultdict(list)
        for written in dict.fromkeys(written_names):
            parts = _parts(written)
            found, fit = _longest_ending(self._exact, parts)
            if len(found) != 1:
                found, fit = _longest_ending(self._loose, _loosened(parts))
            if len(found) > 1 and isinstance(place, Path):  # train/labels.csv means the images in train/
                folder = place.absolute().parent
                found = [index for index in found if folder in self._files[index].path.absolute().parents] or found
            if len(found) > 1:
                raise SkyspotError(
                    f"{place}: '{written}' could be {listed(self._files[index].name for index in found)}. "
                    "Give the folder and suffix too, or rename the images."
                )
            if found:
                claims[found[0]].append((fit, written))

        matches: dict[str, int] = {}
        for index, rivals in claims.items():
            # Where a/1.jpg and b/1.jpg are both written and only the first is present, the second has no image.
            whole = [written for (all_of_it, _), written in rivals if all_of_it]
            closest = [written for fit, written in rivals if fit == max(rivals)[0]]
            if not whole and len(closest) > 1:
                raise SkyspotError(
                    f"{place}: {listed(closest)} could each mean {self._files[index].path}. "
                    "Keep the images in folders of those names."
                )
            matches |= dict.fromkeys(whole or closest, index)
        return matches

    @cached_property
    def _known(self) -> dict[int, tuple[Parts, Parts]]:
        """Each image's name, and the same with the folders just above it."""
        known = {}
        for index, file in self._files.items():
            name, path = _parts(file.name), _parts(os.path.abspath(file.path))  # noqa: PTH100 (drops `..`)
            known[index] = name, path[-len(name) - FOLDERS_ABOVE : -len(name)] + name
        return known

    @cached_property
    def _exact(self) -> dict[Parts, list[int]]:
        return _endings(self._known)

    @cached_property
    def _loose(self) -> dict[Parts, list[int]]:
        return _endings({index: (_loosened(name), _loosened(path)) for index, (name, path) in self._known.items()})


def _parts(name: str) -> Parts:
    return tuple([part for part in name.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")])


def _loosened(parts: Parts) -> Parts:
    if not parts:
        return parts
    name = unicodedata.normalize("NFC", parts[-1]).casefold()
    stem, dot, suffix = name.rpartition(".")
    return (*_telling_folders(parts[:-1]), stem if dot + suffix in IMAGE_SUFFIXES else name)


@lru_cache(maxsize=256)
def _telling_folders(folders: Parts) -> Parts:
    return tuple(unicodedata.normalize("NFC", name).casefold() for name in folders if not IMAGE_FOLDER.fullmatch(name))


def _endings(known: Mapping[int, tuple[Parts, Parts]]) -> dict[Parts, list[int]]:
    """The images under each ending of their paths. An image's whole name means that image alone."""
    endings, names = defaultdict(list), defaultdict(list)
    for index, (name, path) in known.items():
        names[name].append(index)
        for depth in range(1, len(path) + 1):
            endings[path[-depth:]].append(index)
    return {**endings, **names}


def _longest_ending(endings: Mapping[Parts, list[int]], parts: Parts) -> tuple[list[int], tuple[bool, int]]:
    """The images found, and how well they fit: whether all of `parts` matched, and how many did."""
    for start in range(len(parts)):
        if found := endings.get(parts[start:]):
            return found, (start == 0, len(parts) - start)
    return [], (False, 0)
