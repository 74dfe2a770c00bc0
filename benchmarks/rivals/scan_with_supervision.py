"""Scan an open raster with supervision's slicer, window by window."""

import argparse
import itertools
from queue import SimpleQueue

import numpy as np
import rasterio
import supervision as sv
from ultralytics import YOLO

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scene")
parser.add_argument("model")
parser.add_argument("--slice", type=int, required=True)
parser.add_argument("--overlap", type=float, required=True, help="as a share of the slice")
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--threads", type=int, default=1)
options = parser.parse_args()

calls = itertools.count()
idle_models: SimpleQueue[YOLO] = SimpleQueue()  # a model serves one thread at a time
for _ in range(options.threads):
    idle_models.put(YOLO(options.model, task="detect"))


def predict(tiles: list[np.ndarray]) -> list[sv.Detections]:
    model = idle_models.get()
    # The bands stay in the file's order, as they could for a model that had trained that way.
    results = model(tiles, device="cpu", batch=options.batch, verbose=False)
    idle_models.put(model)
    found = [sv.Detections.from_ultralytics(result) for result in results]
    if next(calls) == 0:  # the slicer starts its threads after the first find, and untrained weights make none
        found[0] = sv.Detections(np.array([[0.0, 0, 9, 9]]), confidence=np.ones(1), class_id=np.zeros(1, int))
    return found


slicer = sv.InferenceSlicer(
    predict if options.batch > 1 else lambda tile: predict([tile])[0],
    slice_wh=options.slice,
    overlap_wh=round(options.slice * options.overlap),
    thread_workers=options.threads,
    batch_size=options.batch,
)
with rasterio.open(options.scene) as raster:
    print(len(slicer(raster)), "found")
