"""Read a labelled data set, in any format."""

import logging
from dataclasses import replace
from pathlib import Path

from skyspot.errors import SkyspotError
from skyspot.files import user_path
from skyspot.formats import coco, csv_labels, dota, nwpu, vector, visdrone, voc, yolo
from skyspot.formats.areas import apply_aoi
from skyspot.formats.assembly import assemble
from skyspot.formats.dataset import Dataset
from skyspot.formats.folders import find_images, with_listed_splits
from skyspot.formats.layout import HIT_UAV_FOLDERS, Layout, find_layout
from skyspot.formats.options import DEFAULT_OPTIONS, ReadOptions
from skyspot.formats.sheet import Sheet
from skyspot.formats.text import listed

log = logging.getLogger(__name__)

READERS = {
    "nwpu": nwpu.read,
    "dota": dota.read,
    "visdrone": visdrone.read,
    "voc": voc.read,
    "yolo": yolo.read,
    "coco": coco.read,
    "csv": csv_labels.read,
    "vector": vector.read,
}
WITH_OWN_PROTOCOL = ("coco", "dota", "visdrone")


def read_dataset(data: str | Path, options: ReadOptions = DEFAULT_OPTIONS, *, keep_corners: bool = False) -> Dataset:
    """Read a data set's folder, a `data.yaml`, a COCO file, or images with `options.labels`.

    With `keep_corners`, labels that have corners keep them even though `options.oriented` is not set.
    """
    layout = find_layout(user_path(data), options)
    if layout.format not in ("csv", "vector") and (options.class_column or options.image_column or options.layer):
        log.warning(f"--class-column, --image-column and --layer are not used: {layout.format} labels have no columns.")
    sheet = _blank_sheet(layout, options)
    twice = (file.name for file in sheet.files if file.in_two_splits)
    sheet.note("Images listed in two splits, kept in the first of train, val, test", twice)
    READERS[layout.format](sheet, layout.labels)
    if options.aoi is not None:
        apply_aoi(sheet, options.aoi)
    else:
        missing = (
            file.path for at, file in enumerate(sheet.files) if not (at in sheet.images or at in sheet.unreadable)
        )
        sheet.note("Images whose labels are missing, left out (give --aoi all if they are truly empty)", missing)

    dataset = assemble(sheet, layout.format, keep_corners)
    for fault in sheet.faults:
        log.warning(fault)
    if not dataset.images:
        way_on = " To place them by position alone, give --image-column none." if layout.format == "vector" else ""
        raise SkyspotError(
            f"{listed(layout.labels, 3)}: no label belongs to any image of {layout.images}, such as "
            f"{sheet.files[0].name}. Check that there are labels, and that they use the images' names.{way_on}"
        )
    used = {image.name for image in dataset.images}
    return replace(
        dataset,
        oblique=layout.format == "visdrone" or layout.images.name in HIT_UAV_FOLDERS,
        protocol=layout.format if layout.format in WITH_OWN_PROTOCOL else None,
        sources=layout.labels,
        unlabelled=tuple(file.name for file in sheet.files if file.name not in used),
        faults=sheet.faults,
    )


def _blank_sheet(layout: Layout, options: ReadOptions) -> Sheet:
    if layout.images.suffix.lower() in yolo.YAML_SUFFIXES:
        return Sheet(yolo.listed_images(layout.images), options)
    files = find_images(layout.images)
    if layout.images.is_dir():
        return Sheet(with_listed_splits(files, layout.images), options)
    return Sheet(files, options, chosen_images=True)
