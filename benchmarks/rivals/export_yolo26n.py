"""Write an untrained YOLO26n for a data set's classes, and beside it two 8-bit OpenVINO exports.

python export_yolo26n.py DATA.yaml OUT.pt [--no-exports]
"""

import sys
from pathlib import Path

import yaml
from ultralytics import YOLO

CALIBRATION_SHARE = 0.03  # the ranges of an untrained network do not matter

data, out = map(Path, sys.argv[1:3])
out.parent.mkdir(exist_ok=True)
description = out.with_suffix(".yaml")
classes = len(yaml.safe_load(data.read_text())["names"])
description.write_text(yaml.safe_dump(YOLO("yolo26n.yaml").model.yaml | {"nc": classes}))
for path, options in ((out, {}), (out.with_stem(f"{out.stem}_batched"), {"dynamic": True, "batch": 4})):
    YOLO(description).save(path)
    if "--no-exports" not in sys.argv:
        YOLO(path).export(format="openvino", quantize=8, data=str(data), fraction=CALIBRATION_SHARE, **options)
