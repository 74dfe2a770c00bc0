"""What `--resume` may build on: only work that was done on the same imagery, with the same model and settings."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import shapely

from skyspot.errors import SkyspotError
from skyspot.formats.layers.geopackage import split_layer
from skyspot.formats.writing import scanned_scenes
from skyspot.imagery import SceneHeader, Source, is_remote
from skyspot.imagery.remote import public_url
from skyspot.inference.journal import Journal

Settings = Mapping[str, object]
"""All that a scan's result depends on, by the name that the user knows it by: numbers, text or None."""

IMAGERY = "imagery"
SAMPLES = 8
SAMPLE_BYTES = 16_384


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def imagery_digest(source: Source, header: SceneHeader) -> str:
    """Tells one scene from another of the same name. Of a file it reads only samples, and a copy is the same scene."""
    placing = header.georeference and (header.georeference.transform, header.georeference.control_points)
    parts = [repr((header.width, header.height, placing)).encode()]
    if not isinstance(source, str | Path):
        parts.append(hashlib.sha256(np.ascontiguousarray(source).data).digest())
    elif is_remote(source):  # one satellite tile has the same name, size and place on every date
        parts.append(public_url(str(source)).encode())
    elif Path(source).is_file():
        with Path(source).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            for sample in range(SAMPLES):
                file.seek(max(0, size - SAMPLE_BYTES) * sample // (SAMPLES - 1))
                parts.append(file.read(SAMPLE_BYTES))
    return digest(b"".join(parts))


def aoi_digest(aoi: str | Path | None) -> str | None:
    """Of the polygons, and not of their file: that may hold other layers, or be saved again unchanged."""
    if aoi is None or aoi == "all":
        return None
    from skyspot.formats.vector import read_layer  # brings the label readers, which most scans do not need

    _, shapes, _ = read_layer(*split_layer(Path(aoi)))
    return digest(shapely.get_coordinates(shapes).tobytes())


def take_up(journal: Journal, out: Path, settings: Settings, *, overwrite: bool, resume: bool) -> bool:
    """Go on with the journal's scan, or begin a new one. Return whether there is an output to add to."""
    stamp = _stamp(out)
    earlier = journal.beginning
    if resume and earlier and not journal.is_empty:
        _refuse_changes(out, json.loads(earlier[0]), settings)
    elif journal.is_empty or overwrite:
        journal.begin(json.dumps(settings), replaces=stamp if overwrite else "")
        return bool(stamp) and not overwrite
    else:
        raise SkyspotError(
            f"{out} has an unfinished scan. Give --resume to go on with it, or --overwrite to start again."
        )
    # Leave to replace an output holds only for that output as it then was.
    return bool(stamp) and not overwrite and stamp != earlier[1]


def already_scanned(out: Path, to: str | None, settings: Settings, digests: Mapping[str, str | None]) -> set[str]:
    """Which scenes `out` already holds. `digests` gives each one's `imagery_digest`, or None if it cannot be opened."""
    held: dict[str, str] = {}
    for name, text in scanned_scenes(out, to).items():
        try:
            earlier = dict(json.loads(text))
            held[name] = earlier[IMAGERY]
        except (ValueError, TypeError, KeyError):
            raise SkyspotError(
                f"{out} does not record how {name} was scanned, so it cannot be resumed. "
                "Choose another name, or give --overwrite."
            ) from None
        _refuse_changes(out, earlier, settings)

    for name, imagery in digests.items():
        if imagery and held.get(name, imagery) != imagery:
            raise SkyspotError(
                f"{out} holds a scene named {name}, but this one has other pixels, place or URL. "
                "To add it, list the earlier scenes too, or rename it. To scan everything again, give --overwrite."
            )
    # Names are paths below the sources' common folder, which moves when sources are added.
    moved = {(Path(name).name, imagery) for name, imagery in held.items() if name not in digests}
    return {name for name, imagery in digests.items() if name in held or (Path(name).name, imagery) in moved}


def _refuse_changes(out: Path, earlier: Settings, settings: Settings) -> None:
    changes = [
        f"{name} was {'not given' if earlier.get(name) is None else earlier[name]}"
        for name, value in settings.items()
        if earlier.get(name) != value
    ]
    if changes:
        raise SkyspotError(
            f"{out} cannot be resumed, because it was begun with other settings: {'; '.join(changes)}. "
            "Repeat those, or start again with --overwrite in place of --resume."
        )


def _stamp(out: Path) -> str:
    """Changes whenever the output does. Empty if there is none."""
    files = sorted(out.rglob("*")) if out.is_dir() else [out] if out.exists() else []
    return digest(repr([(file.stat().st_size, file.stat().st_mtime_ns) for file in files]).encode()) if files else ""
