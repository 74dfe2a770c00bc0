"""VisDrone: a text file for each image, with lines of `left,top,width,height,score,category,truncation,occlusion`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.formats.dataset import LabelledImage
from skyspot.formats.label_files import with_stems
from skyspot.formats.names import plain
from skyspot.formats.sheet import Label, Sheet
from skyspot.formats.text import BadLabel, box_from_size, listed, numbers, read_lines, spell, split_fields, write_lines
from skyspot.geometry import Flag

CATEGORIES = (
    "ignored region", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus",
    "motor", "others",
)  # fmt: skip
CLASSES = CATEGORIES[1:-1]
# Neither kind is learnt. The official scorer masks only the first, so the second carries a further flag.
REGION_FLAGS = {0: Flag.IGNORE_REGION, 11: Flag.IGNORE_REGION | Flag.DIFFICULT}


def read(sheet: Sheet, sources: Sequence[Path]) -> None:
    sheet.classes = CLASSES
    for index, path in sheet.paired(sources, ".txt"):
        for place, line in read_lines(path):
            sheet.add(index, place, _parse, line, sheet.scored)


def write(images: Iterable[LabelledImage], classes: Sequence[str], out: Path, *, scored: bool) -> None:
    """Fill the folder `out` with a file for each image. Results go by falling score, as the official cap expects."""
    known = {plain(name): number for number, name in enumerate(CATEGORIES)}
    if unknown := [name for name in classes if plain(name) not in known]:
        raise SkyspotError(
            f"VisDrone files cannot hold the classes {listed(unknown)}: theirs are {listed(CLASSES)}. Write CSV."
        )
    categories = [known[plain(name)] for name in classes]
    regions = {flags: number for number, flags in REGION_FLAGS.items()}
    out.mkdir(parents=True, exist_ok=True)
    for stem, image in with_stems(images):
        objects = image.objects[np.argsort(-image.objects.scores, kind="stable")]
        places = np.hstack([objects.boxes[:, :2], objects.sizes]).tolist()
        lines = []
        for at, score, label, flags in zip(places, objects.scores, objects.labels, objects.flags, strict=True):
            category = categories[label] if label >= 0 else regions.get(Flag(int(flags)), 0)
            rest = f"{score:.6f},{category},-1,-1" if scored else f"{int(not flags)},{category},0,0"
            lines.append(f"{spell(at, ',')},{rest}")
        write_lines(out / f"{stem}.txt", lines)


def _parse(line: str, scored: bool) -> Label:
    fields = split_fields(line)
    if len(fields) != 8:
        raise BadLabel(
            f"{len(fields)} fields, where VisDrone has 8. "
            "Write left,top,width,height,score,category,truncation,occlusion."
        )
    left, top, width, height, score, category = numbers(fields[:6])
    if category not in range(len(CATEGORIES)):
        raise BadLabel(f"there is no category {category:g}. VisDrone's are 0 to {len(CATEGORIES) - 1}.")
    flags = 0 if scored else REGION_FLAGS.get(int(category), 0 if score else Flag.CROWD)
    return Label(CATEGORIES[int(category)], box_from_size(left, top, width, height), flags, score)
