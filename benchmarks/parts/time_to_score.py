"""NWPU after 5 minutes of skyspot, against 30 minutes of the tuned rival."""

from harness.bench import NWPU, OURS, Bench
from parts.training import TUNED_RIVAL, train

MINUTES = {OURS: 5, TUNED_RIVAL: 30}


def run(bench: Bench) -> None:
    for trainer, minutes in MINUTES.items():
        if trainer in bench.options.trainers:
            train(bench, NWPU, trainer, minutes)
