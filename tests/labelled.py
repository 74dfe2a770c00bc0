"""Tiny labelled data sets for tests."""

import itertools

import geopandas
import numpy as np
import shapely
from PIL import Image
from rasters import UTM, north_up, texture, write_raster

from skyspot.formats.options import ReadOptions
from skyspot.formats.reading import read_dataset

_seeds = itertools.count()


def read(data, **options):
    return read_dataset(data, ReadOptions(**options))


def write_files(root, files):
    """Write text by relative path. None stands for a 100 x 80 picture, unlike any other."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.fromarray(texture(100, 80, seed=next(_seeds))).save(path)
        else:
            path.write_bytes(text.encode())
    return root


def write_scene(path, size=200, left_px=0):
    """A square GeoTIFF, unlike any other, `left_px` to the east of the usual place."""
    return write_raster(path, texture(size, size, seed=next(_seeds)), transform=north_up(west=500_000 + left_px / 2))


def write_layer(path, shapes_px, crs=UTM, **columns):
    """A map layer of shapes or boxes, given in the pixels of a scene at the usual place."""
    shapes = [shapely.box(*shape) if isinstance(shape, tuple | list) else shape for shape in shapes_px]
    on_map = shapely.transform(shapes, lambda points: points * (0.5, -0.5) + (500_000, 5_000_000))
    geopandas.GeoDataFrame(columns, geometry=list(on_map), crs=UTM).to_crs(crs).to_file(path)
    return path


def grid_of_boxes(end, step=20, size=8):
    return [(x, y, x + size, y + size) for x in range(6, end - size, step) for y in range(6, end - size, step)]


def rows(dataset):
    """(image, class, box to 0.01 px, flags) for every label, sorted. An ignore region's class is ""."""
    names = (*dataset.classes, "")
    return sorted(
        (image.name, names[label], tuple(np.round(box, 2).tolist()), int(flags))
        for image in dataset.images
        for label, box, flags in zip(image.objects.labels, image.objects.boxes, image.objects.flags, strict=True)
    )


def faults(dataset):
    """Each fault's count, by its reason up to the first comma."""
    return {fault.reason.split(",")[0]: fault.count for fault in dataset.faults}
