"""Time and peak memory of writing many detections, each format in a process of its own.

python benchmarks/write_layers.py --objects 1000000 gpkg geojson csv fgb parquet shp
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from skyspot.formats.writing import SceneReport, open_writer
from skyspot.geometry import Detections
from skyspot.imagery import Georeference, SceneHeader

SIDE_PX = 100_000
ROWS = 100


def measure(suffix: str, count: int) -> str:
    where = Georeference(CRS.from_epsg(32633), Affine(0.3, 0, 500_000, 0, -0.3, 4_000_000))
    header, random = SceneHeader("scene.tif", SIDE_PX, SIDE_PX, where), np.random.default_rng(0)
    each = count // ROWS
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        with open_writer(Path(folder) / f"found.{suffix}", classes=("car", "truck", "bus")) as writer:
            for row in range(ROWS):
                corners = (random.random((each, 2)) + np.array([0, row])) * (SIDE_PX, SIDE_PX / ROWS)
                boxes = np.hstack([corners, corners + random.uniform(8, 30, (each, 2))])
                writer.append(header, Detections(boxes, random.random(each), random.integers(3, size=each)))
            writer.finish_scene(SceneReport(header))
        seconds = time.process_time() - started
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux reports kilobytes
    return f"{suffix:8} {seconds:6.1f} s of CPU {peak_mb:6.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suffixes", nargs="+")
    parser.add_argument("--objects", type=int, default=1_000_000)
    arguments = parser.parse_args()
    for name in arguments.suffixes:
        with ProcessPoolExecutor(1) as process:
            print(process.submit(measure, name, arguments.objects).result())
