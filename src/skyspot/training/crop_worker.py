"""A process that draws batches for `feed`. It is a program of its own, so it never runs the user's script again.

It is given a folder. Each line of its standard input has a step and a number that changes whenever the false alarms
do, and it answers with a line once that step's batch is in the folder.

Batches travel as files, since a pipe wakes the busy training process for every few kilobytes, and containers allow
little shared memory.
"""

import logging
import mmap
import pickle
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cv2

from skyspot.errors import SkyspotError
from skyspot.sampling.sampler import Sampler
from skyspot.spec.settings import FalseAlarm
from skyspot.training.batches import Batch, collate

SAMPLER, ARRAYS, FALSE_ALARMS = "sampler", "arrays", "false-alarms"
ALIGNMENT_BYTES = 64


def share_sampler(sampler: Sampler, folder: Path) -> None:
    """Write the sampler with its arrays set apart, so that all workers map one copy of the cached images."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(sampler, protocol=5, buffer_callback=buffers.append)
    spans = []
    with (folder / ARRAYS).open("wb") as file:
        for buffer in buffers:
            file.write(bytes(-file.tell() % ALIGNMENT_BYTES))
            spans.append(slice(file.tell(), file.tell() + file.write(buffer.raw())))
    (folder / SAMPLER).write_bytes(pickle.dumps((rest, spans)))


def share_false_alarms(false_alarms: Sequence[FalseAlarm], folder: Path) -> None:
    (folder / FALSE_ALARMS).write_bytes(pickle.dumps(false_alarms))


def open_sampler(folder: Path) -> Sampler:
    rest, spans = pickle.loads((folder / SAMPLER).read_bytes())
    with (folder / ARRAYS).open("rb") as file:
        arrays = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return pickle.loads(rest, buffers=[arrays[span] for span in spans])


def serve(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C lets the step finish, which may need this worker's batch
    logging.disable()  # the training process has opened the same images, and given their notices
    cv2.setNumThreads(1)
    sampler, known_version = open_sampler(folder), None
    for line in sys.stdin:
        step, version = map(int, line.split())
        if version != known_version:
            false_alarms = pickle.loads((folder / FALSE_ALARMS).read_bytes())
            sampler, known_version = Sampler(sampler.store, sampler.recipe, sampler.seed, false_alarms), version
        drawn: Batch | SkyspotError
        try:
            drawn = collate(sampler.batch(step))
        except SkyspotError as error:
            drawn = error
        with (folder / str(step)).open("wb") as file:
            pickle.dump(drawn, file, protocol=5)
        print(flush=True)


if __name__ == "__main__":
    # The input ends, or the folder goes, only once training is over. If it was killed, nothing else would tidy up.
    with suppress(BrokenPipeError, FileNotFoundError):
        serve(Path(sys.argv[1]))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
