"""Write a labelled data set in another format, whole or cut into tiles."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from skyspot.errors import SkyspotError
from skyspot.files import paths_among, refuse_existing, replacing, user_path
from skyspot.formats import coco, dota, voc, yolo
from skyspot.formats.dataset import SPLITS, Dataset, LabelledImage
from skyspot.formats.image_files import blanked, copy_image, tile_suffix, write_tile
from skyspot.formats.names import IMAGE_FOLDER
from skyspot.formats.options import CONVERT_FORMATS, ReadOptions
from skyspot.formats.reading import read_dataset
from skyspot.formats.text import write_lines
from skyspot.formats.tiling import tiles_of
from skyspot.formats.writing import FILE_MANAGER_NOTES, check_output, open_writer, refuse_input
from skyspot.geometry import NO_CLASS, Flag
from skyspot.imagery import Window, open_scene
from skyspot.progress import Progress, silent

log = logging.getLogger(__name__)

FILE_SUFFIXES = {".json": "coco", ".csv": "csv", ".gpkg": "gpkg"}
DEFAULT_OVERLAP = 0.2
LIST_FOLDERS = {"yolo": ".", "voc": "ImageSets/Main"}
WRITTEN_NAMES = {
    "images", "JPEGImages", "labels", "labelTxt", "Annotations", "annotations", "ImageSets", "splits", "data.yaml",
    "annotations.json", "labels.csv", "labels.gpkg", "train.txt", "val.txt", "test.txt",
}  # fmt: skip


def convert(
    data: str | Path,
    out: str | Path,
    to: str | None = None,
    *,
    tile_px: int | None = None,
    overlap_px: int | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **read: Any,
) -> Dataset:
    """Write `data` as one of `CONVERT_FORMATS`, and return what was written.

    An `out` that ends in .json, .csv or .gpkg gets the labels alone. Any other is a folder, which gets the images too.
    Tiles overlap by a fifth unless `overlap_px` is given. `read` takes the fields of `ReadOptions`.
    """
    out, options = user_path(out), ReadOptions(**read)
    labels_only = out.suffix.lower() in FILE_SUFFIXES
    to = _target_format(out, to)
    if overlap_px is not None and tile_px is None:
        raise SkyspotError("--overlap is the overlap between tiles. Give --tile too.")
    if labels_only and tile_px is not None:
        raise SkyspotError(f"{out} is one file, but --tile also writes images. Give a folder, and --to {to}.")
    refuse_existing(out, overwrite)

    dataset = read_dataset(data, options, keep_corners=True)
    inputs = paths_among([data, options.aoi, *dataset.sources, *(image.path for image in dataset.images)])
    if labels_only:
        check_output(out, to, inputs=inputs, overwrite=overwrite)
        dataset = _as_held_by(dataset, to, options)
        _write_file(dataset, out, to, options)
        return dataset

    _check_folder(out, inputs)
    with replacing(out) as draft:
        pictures = draft / ("JPEGImages" if to == "voc" else "images")
        pictures.mkdir(parents=True)
        written: list[LabelledImage] = []
        for done, image in enumerate(_with_flat_names(dataset.images)):
            progress("Writing images", done / len(dataset.images))
            if tile_px is None:
                copy_image(image.path, pictures / image.name)
                written.append(replace(image, path=pictures / image.name))
            else:
                overlap = round(tile_px * DEFAULT_OVERLAP) if overlap_px is None else overlap_px
                written += _write_tiles(image, pictures, tile_px, overlap, options)
        dataset = _as_held_by(dataset.with_images(written), to, options)
        _write_folder(dataset, draft, to, options)
        if out.is_dir():
            shutil.rmtree(out)
    return dataset.with_images(replace(image, path=out / pictures.name / image.name) for image in dataset.images)


def _target_format(out: Path, to: str | None) -> str:
    implied = FILE_SUFFIXES.get(out.suffix.lower())
    name = to.lower() if to else implied
    if name is None or name not in CONVERT_FORMATS:
        raise SkyspotError(f"--to {to or 'is missing'}: give one of {', '.join(CONVERT_FORMATS)}.")
    if implied not in (None, name):
        raise SkyspotError(f"{out}: the suffix means {implied}, but --to says {name}. Change one of them.")
    return name


def _check_folder(out: Path, inputs: Sequence[Path]) -> None:
    refuse_input(out, inputs)
    if out.is_file() or out.is_symlink() or out.name in ("", ".."):
        raise SkyspotError(f"{out}: the data set is written as a folder of its own. Name a new one.")
    others = (path.name for path in out.glob("*") if path.name not in WRITTEN_NAMES | FILE_MANAGER_NOTES)
    if other := next(others, None):
        raise SkyspotError(f"{out} holds more than a data set ({other}), and would be replaced whole. Choose another.")


def _with_flat_names(images: Sequence[LabelledImage]) -> list[LabelledImage]:
    """Names for one folder: bare if that keeps them apart, and otherwise with their folders joined on."""
    paths = [PurePosixPath(image.name) for image in images]
    joined = ["_".join(part for part in path.parts if not IMAGE_FOLDER.fullmatch(part)) for path in paths]
    numbered = [f"{number}_{name}" for number, name in enumerate(joined, 1)]
    for names in ([path.name for path in paths], joined, numbered):
        if len({PurePosixPath(name).stem.casefold() for name in names}) == len(names):
            break
    return [replace(image, name=name) for image, name in zip(images, names, strict=True)]


def _write_tiles(
    image: LabelledImage, folder: Path, tile_px: int, overlap_px: int, options: ReadOptions
) -> Iterator[LabelledImage]:
    """Save each tile that shows something, padded to full size, and yield its labels in its own pixels."""
    tiles = list(tiles_of(image, tile_px, overlap_px))
    with open_scene(image.path, bands=options.bands) as scene:
        for top in dict.fromkeys(window.y for window, _ in tiles):
            row = {Window(window.x, top, tile_px, tile_px): labelled for window, labelled in tiles if window.y == top}
            for tile, (window, labelled) in zip(scene.read_row(list(row)), row.items(), strict=True):
                if tile.is_empty and not len(labelled.objects):
                    continue
                path = (folder / labelled.name).with_suffix(tile_suffix(scene))
                write_tile(blanked(tile, labelled.ground), scene, path)
                objects = labelled.objects.moved(offset=(-window.x, -window.y))
                yield LabelledImage(path.name, path, tile_px, tile_px, objects, split=image.split, gsd_m=image.gsd_m)


def _as_held_by(dataset: Dataset, to: str, options: ReadOptions) -> Dataset:
    """Leave out what the format cannot hold, and say so."""
    images = dataset.images
    if not (options.oriented or to == "dota"):
        images = tuple(replace(image, objects=image.objects.replace(corners=None)) for image in images)
        if dataset.rotated:
            log.warning("The labels are rotated, and are written as upright boxes. Give --oriented to keep corners.")
    if partial := sum(image.area is not None for image in images):
        log.warning(f"Label files cannot say which part of an image was labelled ({partial:,}). Keep giving --aoi.")
    if to in ("csv", "gpkg") and (empty := sum(not len(image.objects) for image in images)):
        log.warning(f"Images with no objects ({empty:,}) have no row. Read the result with --aoi all to use them.")
    flags = np.concatenate([np.zeros(0, np.uint8), *(image.objects.flags for image in images)])
    if to == "yolo" and flags.any():
        regions = np.count_nonzero(flags & Flag.IGNORE_REGION)
        log.warning(
            f"YOLO has no flags: {np.count_nonzero(flags) - regions:,} difficult, cut or crowd labels become ordinary "
            f"ones, and {regions:,} ignore regions are left out."
        )
        images = tuple(replace(image, objects=image.objects[image.objects.labels != NO_CLASS]) for image in images)
    return dataset.with_images(images)


def _write_file(dataset: Dataset, out: Path, to: str, options: ReadOptions) -> None:
    if to == "coco":
        with replacing(out) as draft:
            coco.write(dataset.images, dataset.classes, draft, scored=False)
        return
    kind = {"oriented": options.oriented, "points": dataset.points}
    with open_writer(out, to, classes=dataset.classes, scored=False, **kind) as writer:
        for image in dataset.images:
            with open_scene(image.path, name=image.name, bands=[1], gsd_m=options.gsd_m) as scene:
                writer.append(scene.header, image.objects)


def _write_folder(dataset: Dataset, out: Path, to: str, options: ReadOptions) -> None:
    parts = {split: dataset.declared(split) for split in SPLITS if dataset.declared(split).images}
    if to in ("coco", "yolo") and (parts or to == "yolo") and (unlisted := dataset.declared(None).images):
        if parts:
            log.warning(f"{len(unlisted):,} images are in no split. This format needs one, so they join train.")
        parts["train"] = dataset.with_images(image for image in dataset.images if image.split in ("train", None))

    if to == "coco":
        files = {f"annotations/instances_{split}.json": part for split, part in parts.items()}
        for name, part in (files or {"annotations.json": dataset}).items():
            _write_file(part, out / name, to, options)
        return
    if to == "yolo":
        yolo.write(dataset.images, dataset.classes, out / "labels", scored=False)
        (out / "labels" / "classes.txt").unlink()  # data.yaml has the names
        yolo.write_settings(out / "data.yaml", dataset.classes, {split: f"{split}.txt" for split in parts})
    elif to == "voc":
        voc.write(dataset.images, dataset.classes, out / "Annotations", scored=False)
    elif to == "dota":
        dota.write(dataset.images, dataset.classes, out / "labelTxt", scored=False)
    else:
        _write_file(dataset, out / f"labels.{to}", to, options)
    for split, part in parts.items():
        lines = (f"./images/{image.name}" if to == "yolo" else image.path.stem for image in part.images)
        write_lines(out / LIST_FOLDERS.get(to, "splits") / f"{split}.txt", lines)
