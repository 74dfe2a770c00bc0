"""Labelled squares that a very small network learns in seconds."""

import numpy as np
from rasters import write_raster

SMALL_NETWORK = {"backbone": "yolov7-tiny", "strides_px": (8,), "neck_width": 32}
QUICK = SMALL_NETWORK | {
    "crop_px": 64,
    "batch": 8,
    "scale": 1,
    "zoom": (0.9, 1.1),
    "mosaic_share": 0,
    "quantize": False,
}
COLOURS = {"red": (220, 40, 40), "blue": (40, 40, 220)}


def write_squares(folder, *, images=10, ground=(90, 90, 90), paints=COLOURS, noise=8, dtype="uint8", seed=0):
    """Write 128 px GeoTIFFs of four squares each, and return the path of their labels."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    rows = ["image,class,xmin,ymin,xmax,ymax"]
    for index in range(images):
        pixels = np.full((128, 128, len(ground)), ground, float)
        for place, corner in enumerate([(0, 0), (64, 0), (0, 64), (64, 64)]):
            name = list(paints)[place % len(paints)]
            (x, y), side = corner + rng.integers(4, 36, 2), rng.integers(16, 25)
            pixels[y : y + side, x : x + side] = paints[name]
            rows.append(f"scene{index}.tif,{name},{x},{y},{x + side},{y + side}")
        pixels += rng.uniform(-noise, noise, pixels.shape)
        write_raster(folder / f"scene{index}.tif", pixels.astype(dtype), crs=None, transform=None)
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


def as_flags(settings):
    return [f"--set={key}={list(v) if isinstance(v, tuple) else str(v).lower()}" for key, v in settings.items()]
