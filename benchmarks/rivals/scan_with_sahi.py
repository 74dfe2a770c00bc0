"""Scan a raster with SAHI's sliced prediction."""

import argparse
import time

from PIL import Image
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scene")
parser.add_argument("model")
parser.add_argument("--slice", type=int, required=True)
parser.add_argument("--overlap", type=float, required=True, help="as a share of the slice")
parser.add_argument("--batch", type=int, default=1)
parser.add_argument("--device", default="cpu")
parser.add_argument("--slices-only", action="store_true", help="skip its look at the whole scene")
options = parser.parse_args()

Image.MAX_IMAGE_PIXELS = None
model = AutoDetectionModel.from_pretrained("ultralytics", model_path=options.model, device=options.device)
start = time.perf_counter()
result = get_sliced_prediction(
    options.scene,
    model,
    slice_height=options.slice,
    slice_width=options.slice,
    overlap_height_ratio=options.overlap,
    overlap_width_ratio=options.overlap,
    perform_standard_pred=not options.slices_only,
    batch_size=options.batch,
)
print(len(result.object_prediction_list), "found in seconds:", time.perf_counter() - start)
