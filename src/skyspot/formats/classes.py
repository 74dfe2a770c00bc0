"""From the class names as written to the data set's own: spelling, renaming, merging, keeping and ignoring."""

import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import NOT_KEPT
from skyspot.formats.names import natural_order, plain, tidy
from skyspot.formats.sheet import Sheet
from skyspot.formats.text import listed
from skyspot.geometry import NO_CLASS, Flag

log = logging.getLogger(__name__)

MAX_CLASSES = 2000
ONLY_CLASS = "object"
IGNORE_CLASS = "DontCare"
IGNORE_NAMES = {"dontcare", "ignore", "ignoredregion", "ignoredregions", "ignoreregion"}


@dataclass(frozen=True)
class ClassChoice:
    """`labels` gives each written name's index in `classes`, or NO_CLASS for an ignore region, or NOT_KEPT."""

    classes: tuple[str, ...]
    labels: dict[str, int]


def written_names(sheet: Sheet) -> list[str]:
    """Each label's class name, with one spelling for each and blanks filled in. A blank that stays was rejected."""
    counts = Counter(label.name for label in sheet.labels)
    sheet.classes = [tidy(name) for name in sheet.classes]
    usual: dict[str, str] = {}
    for name in (*sheet.classes, *(tidy(name) for name, _ in counts.most_common())):
        usual.setdefault(name.casefold(), name)
    spelling = {}
    for written in counts:
        if name := tidy(written):
            spelling[written] = name if name in sheet.classes else usual[name.casefold()]
            if spelling[written] != name:
                log.warning(f"Reading class '{name}' as '{spelling[written]}', since they differ only in letter case.")
    alike: dict[str, str] = {}
    for name in dict.fromkeys(spelling.values()):
        if (other := alike.setdefault(plain(name), name)) != name:
            log.warning(f"The classes '{other}' and '{name}' look alike. If they are one, merge them with --rename.")

    others = sorted({name for name in spelling.values() if plain(name) not in IGNORE_NAMES}) or [ONLY_CLASS]
    names = []
    for label, place in zip(sheet.labels, sheet.places, strict=True):
        if label.name in spelling:
            names.append(spelling[label.name])
        elif label.flags & Flag.IGNORE_REGION:
            names.append(IGNORE_CLASS)
        elif len(others) == 1:
            names.append(others[0])
            sheet.note(f"Labels with no class, taken as '{others[0]}'", [place] if spelling else [])
        else:
            names.append("")
            sheet.reject(place, f"the label has no class. Give it one of {listed(others)}.")
    return names


def choose_classes(sheet: Sheet, names: Iterable[str], regions: Iterable[str]) -> ClassChoice:
    """Apply the user's options to the written `names`, of which `regions` only ever name ignore regions."""
    options = sheet.options
    present = set(names) - {""}
    if len(present) > MAX_CLASSES:
        raise SkyspotError(
            f"The labels have {len(present):,} different class names ({listed(sorted(present), 3)}), and the limit is "
            f"{MAX_CLASSES:,}. Name the right column with --class-column, or give --class-column none."
        )
    usual = [name for name in sheet.class_order if name in present]
    written = list(dict.fromkeys([*sheet.classes, *usual, *sorted(present, key=natural_order)]))
    known = list(dict.fromkeys([*written, *sheet.class_order]))

    renamed = {name: name for name in known}
    renamed |= {_meant("--rename", old, known): new for old, new in options.rename.items()}
    after = list(dict.fromkeys(renamed.values()))
    kept = list(dict.fromkeys(_meant("--classes", name, after) for name in options.classes))
    ignored = {_meant("--ignore-classes", name, after) for name in options.ignore_classes} | set(regions)
    ignored |= {name for name in after if plain(name) in IGNORE_NAMES and name not in kept}

    candidates = kept or dict.fromkeys(renamed[name] for name in written)
    classes = tuple(name for name in candidates if name not in ignored)
    indices = dict.fromkeys(ignored, NO_CLASS) | {name: index for index, name in enumerate(classes)}
    labels = {name: indices.get(renamed[name], NOT_KEPT) for name in known}
    return ClassChoice(classes, labels | {"": NOT_KEPT})


def _meant(option: str, word: str, names: list[str]) -> str:
    matches = [word] if word in names else [name for name in names if plain(name) == plain(word)]
    if len(matches) != 1:
        raise SkyspotError(f"{option}: there is no class '{word}'. The classes are {listed(names, 40)}.")
    return matches[0]
