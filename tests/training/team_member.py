"""What each of the two processes in test_team.py runs. It writes what it saw to a JSON file of its own."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path
from unittest.mock import patch

from toy_data import QUICK, as_flags

import skyspot
from skyspot.api.train import make_job, run_training
from skyspot.cli.app import main
from skyspot.progress import silent
from skyspot.training.learner import Learner

data, rank, learn, seen = sys.argv[1], int(os.environ["RANK"]), Learner.learn, {}
SETTINGS = QUICK | {"batch": 5}


def train(name, out, at_step_2=lambda: None, resume=False, **options):
    notes = seen[name] = {}

    def watched(self, batch, *order):
        losses = learn(self, batch, *order)
        state = b"".join(tensor.numpy().tobytes() for _, tensor in sorted(self.state().items()))
        notes.update(step=self.step, crops=len(batch), state=hashlib.sha256(state).hexdigest())
        notes.setdefault("first_crop", hashlib.sha256(batch.pixels[0]).hexdigest())
        if self.step == 2 and rank == 1:
            at_step_2()
        return losses

    Learner.learn = watched
    try:
        job = make_job(data, settings=SETTINGS, device="cpu", **options)
        run_training(job, Path(out), resume=resume, overwrite=False, progress=silent, started=0)
    except (skyspot.SkyspotError, KeyboardInterrupt) as error:
        notes["error"] = repr(error)
    Learner.learn = learn


def lose_an_image():
    raise skyspot.SkyspotError("scene3.tif is gone.")


train("straight", "straight", epochs=1)
train("interrupted", "halves", lambda: signal.raise_signal(signal.SIGINT), epochs=1)
train("resumed", "halves", resume=True)
train("second fails", "failed", lose_an_image, epochs=1)
train("first fails", "failed", model="yolov8")
with patch("skyspot.training.team.compute_type", return_value=["bfloat16", "float16"][rank]):
    train("unlike", "failed", epochs=1)
Path(f"../seen-{rank}.json").write_text(json.dumps(seen))

sys.argv = ["skyspot", "train", data, "-o", "timed", "--minutes=0.01", "--device=cpu", "--json", *as_flags(SETTINGS)]
main()
