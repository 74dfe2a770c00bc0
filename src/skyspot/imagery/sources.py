"""From what the user typed to a list of images, each with a name of its own."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.imagery.opening import Source, default_name
from skyspot.imagery.remote import is_remote, public_url

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".img", ".j2k", ".jp2", ".jpeg", ".jpg", ".nitf", ".ntf", ".png", ".tif", ".tiff", ".vrt", ".webp"}
)
"""What counts as an image in a folder. A file that is named outright may be in any format that GDAL reads."""

LIST_SUFFIXES = frozenset({".txt", ".lst", ".list"})
MAX_LIST_BYTES = 256 * 2**20


class NamedSource(NamedTuple):
    name: str
    source: Source

    def __repr__(self) -> str:
        return f"NamedSource({self.name!r})"  # The source may be a signed URL.


class _Found(NamedTuple):
    source: Source
    place: tuple[str, ...]  # the parts of its absolute path, or of its URL without secrets
    depth: int  # how many of those parts name the folder that the user pointed at


def find_sources(sources: Source | Iterable[Source]) -> list[NamedSource]:
    """Expand files, folders, globs, list files and URLs into images, in the order given and each once.

    A name is the path below the sources' common folder. A file that is named but missing stays in the list, to fail
    when it is opened, so that one bad scene does not stop a batch.
    """
    given = [sources] if isinstance(sources, Source) or not isinstance(sources, Iterable) else list(sources)
    if not given:
        raise SkyspotError("No imagery was given. Name a file, a folder, a pattern, a list file or a URL.")
    unique: dict[object, _Found] = {}
    for number, source in enumerate(given, 1):
        if isinstance(source, str | Path):
            for found in _expand(source):
                unique.setdefault(found.source if is_remote(found.source) else found.place, found)
        else:
            name = default_name(source) if len(given) == 1 else f"image-{number}"
            unique[number] = _Found(source, (name,), 0)
    return _named(list(unique.values()))


def _expand(source: str | Path) -> Iterator[_Found]:
    if is_remote(source):
        scheme, _, rest = public_url(str(source)).rpartition("://")
        place = (scheme, *filter(None, rest.replace(":", "_").split("/")))
        yield _Found(source, place, len(place) - 1)
        return
    if source == "":  # As a Path, this would mean all of the current folder.
        raise SkyspotError(
            "One of the sources is an empty string. Name a file, a folder, a pattern, a list file or a URL."
        )
    path = user_path(source)
    # Path's own methods raise for a name that cannot exist. With these, it fails later, like a missing file.
    if os.path.isdir(path):  # noqa: PTH112
        yield from _below(path, _images_in(path, set()), f"{path} holds no images")
    elif path.suffix.lower() in LIST_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        yield from _listed(path)
    elif _is_pattern(str(path)) and not os.path.lexists(path):
        root = Path(*takewhile(lambda part: not _is_pattern(part), path.parts))
        matches = [Path(match) for match in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
        # A pattern that spells out a suffix means it; `*` would bring sidecars and labels too.
        suffixes = IMAGE_SUFFIXES | ({path.suffix.lower()} if path.suffix else set())
        yield from _below(root, _images_among(matches, suffixes, set()), f"{public_url(str(path))} matches no images")
    else:
        yield _Found(path, _place(path), len(_place(path)) - 1)


def _below(root: Path, paths: Iterable[Path], complaint: str) -> list[_Found]:
    depth = len(_place(root))
    found = [_Found(path, _place(path), depth) for path in paths]
    if not found:
        raise SkyspotError(f"{complaint}. Looked for {', '.join(sorted(IMAGE_SUFFIXES))}; name other formats outright.")
    return found


def _images_in(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # Links are followed, and may form a loop.
        return
    visited.add(folder.resolve())
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise SkyspotError(f"{folder} could not be listed: {error.strerror}. Check its permissions.") from error
    yield from _images_among(entries, IMAGE_SUFFIXES, visited)


def _images_among(paths: Iterable[Path], suffixes: frozenset[str], visited: set[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from _images_in(path, visited)
        elif path.suffix.lower() in suffixes:
            yield path


def _listed(listing: Path) -> Iterator[_Found]:
    """One source a line, relative to the list's folder. Blank lines and those that start with # are skipped."""
    if listing.stat().st_size > MAX_LIST_BYTES:
        raise SkyspotError(f"{listing} is over {MAX_LIST_BYTES // 2**20} MB, the limit for a list of images. Split it.")
    try:
        lines = [line.strip() for line in listing.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise SkyspotError(
            f"{listing} could not be read as a list of images: {error}. Save it as UTF-8 text."
        ) from None
    entries = [(number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("#")]
    if not entries:
        raise SkyspotError(f"{listing} lists no images. Put one path or URL on each line.")
    for number, entry in entries:
        if "\0" in entry or (Path(entry).suffix.lower() in LIST_SUFFIXES and not is_remote(entry)):
            raise SkyspotError(f"{listing}:{number} does not name imagery. Put one image's path or URL on each line.")
        yield from _expand(entry if is_remote(entry) else listing.parent / user_path(entry))


def _named(found: list[_Found]) -> list[NamedSource]:
    """Files are named below their common folder and URLs below theirs; names that then collide are spelt in full."""
    roots: dict[str, tuple[str, ...]] = {}
    for item in found:
        folder = item.place[: item.depth]
        pairs = zip(roots.get(item.place[0], folder), folder, strict=False)
        roots[item.place[0]] = tuple(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    names = ["/".join(item.place[len(roots[item.place[0]]) :]) for item in found]
    counts = Counter(names)
    named = []
    repeats: Counter[str] = Counter()
    for name, item in zip(names, found, strict=True):
        if counts[name] > 1:
            name = "/".join(filter(None, (part.strip("/\\:") for part in item.place)))
        repeats[name] += 1  # Still possible for URLs that differ only in their queries.
        named.append(NamedSource(name if repeats[name] == 1 else f"{name} ({repeats[name]})", item.source))
    return named


def _place(path: Path) -> tuple[str, ...]:
    return Path(os.path.normpath(path.absolute())).parts  # not resolved: a link keeps the name that the user gave it


def _is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")
