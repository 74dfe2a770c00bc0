"""Where this process stands among those that `torchrun` or `accelerate launch` started. This needs no PyTorch."""

import os
from dataclasses import dataclass

from skyspot.errors import SkyspotError


class OtherProcessFailed(SkyspotError):
    """Another process of the same run stopped, and has said why."""


@dataclass(frozen=True)
class Place:
    """A process's index and the number of processes: in the whole run, and on this machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def leads(self) -> bool:
        """The first process makes every decision, and it alone writes and prints."""
        return self.rank == 0

    def share_of(self, count: int) -> int:
        return len(range(self.rank, count, self.size))


def find_place() -> Place:
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return Place()
    names = {"rank": "RANK", "size": "WORLD_SIZE", "local_rank": "LOCAL_RANK", "local_size": "LOCAL_WORLD_SIZE"}
    return Place(**{field: int(os.environ[name]) for field, name in names.items() if name in os.environ})
