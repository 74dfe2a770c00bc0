"""Train Ultralytics over timm's ImageNet ResNet-18, since its COCO weights would be another starting point.

    python train_ultralytics.py RUN SETTINGS_AS_JSON

RUN also gets the validation split's `detections.csv`, and Ultralytics' own score of them in `own.json`.
"""

import csv
import json
import os
import sys
from pathlib import Path

from ultralytics import YOLO  # first, as it sets the number of threads

# isort: split
import timm
import torch
from timm.models import load_state_dict_from_hf

BACKBONE = "resnet18.tv_in1k"  # the weights that skyspot starts from


def write_start(path: Path) -> None:
    resnet = timm.create_model(BACKBONE)
    resnet.load_state_dict(load_state_dict_from_hf(f"timm/{BACKBONE}"))
    # Ultralytics feeds values from 0 to 1, so ImageNet's normalisation goes into the first layer.
    mean, deviation = (torch.tensor(resnet.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        resnet.conv1.weight /= deviation
        resnet.bn1.running_mean += (resnet.conv1.weight * mean).sum((1, 2, 3))
    model = YOLO(Path(__file__).with_name("resnet18.yaml"))
    for layer, source in zip(model.model.model[0].m, resnet.children(), strict=False):
        layer.load_state_dict(source.state_dict())
    model.save(path)


def write_detections(run: Path, classes: dict[int, str]) -> None:
    predictions = run / "predictions.json"  # not written if nothing is found
    with (run / "detections.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "class", "score", "xmin", "ymin", "xmax", "ymax"])
        for row in json.loads(predictions.read_text()) if predictions.exists() else ():
            x, y, width, height = row["bbox"]
            name = classes[row["category_id"] - 1]
            table.writerow([row["file_name"], name, row["score"], x, y, x + width, y + height])


def main() -> None:
    run, settings = Path(sys.argv[1]), json.loads(sys.argv[2])
    run.mkdir(parents=True)
    write_start(run / "start.pt")
    model = YOLO(run / "start.pt")
    if (threads := int(os.environ["OMP_NUM_THREADS"])) > 1:  # choosing the device leaves a core idle
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
    place = {"project": str(run.parent), "name": run.name, "exist_ok": True}
    model.train(**place, **settings)
    # Its suppression gives up on the rest of a batch after two seconds, which dense images can take on a CPU.
    scoring = {name: settings[name] for name in ("data", "imgsz", "max_det", "plots") if name in settings}
    metrics = model.val(**place, **scoring, batch=1, save_json=True)
    write_detections(run, model.names)
    (run / "own.json").write_text(json.dumps({"map50": metrics.box.map50}))


if __name__ == "__main__":
    main()
