"""Start or join a Ray cluster, without the calls to the outside and the printing that Ray does by default.

Ray has no options for some of these, so parts of it are replaced for the length of the connection. Should a release
rename one, `patch` raises before anything is started.
"""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from unittest.mock import patch

import ray
from ray._private.services import find_gcs_addresses

from skyspot.errors import SkyspotError
from skyspot.imagery.remote import public_url

LOCAL = "local"
CONNECT_TIMEOUT_S = 5

_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, a new node then takes the loopback address
    "RAY_USAGE_STATS_ENABLED": "0",
}

log = logging.getLogger(__name__)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Join the cluster at HOST:PORT, or run one on loopback if `address` is "local"."""
    if ray.is_initialized():
        raise SkyspotError(
            "This process is already connected to Ray. Call ray.shutdown() before scanning on a cluster."
        )
    with ExitStack() as stack:
        for change in _changes():
            stack.enter_context(change)
        if threading.current_thread() is threading.main_thread():  # Ray sets its own handler, and leaves it
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.callback(ray.shutdown, wait_for_processes=True)
        if address == LOCAL:
            _start()
        else:
            _join(address)
        yield


def _changes() -> list[AbstractContextManager]:
    return [
        patch.dict(os.environ, _ENVIRONMENT),
        # The same, for this process. Otherwise Ray finds its own address by opening a socket to a public DNS server.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # This process asks three cloud metadata services where it is, even with dashboard and statistics off.
        patch("ray._private.node.Node.start_api_server"),
        # The autoscaler, which has nothing to do on one machine, may serve metrics on every interface.
        patch("ray._private.node.Node.start_monitor"),
        # The cluster records each job's command line, which may hold signed URLs.
        patch("ray._private.utils.get_entrypoint_name", lambda: "skyspot detect"),
        # Ray reports a lost worker on standard output, which belongs to the results.
        patch("ray._private.worker.print_to_stdstream", lambda data, ignore_prefix: log.debug("%s", data["lines"])),
        # Under `uv run`, Ray would upload the current folder, imagery and all.
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ]


def _start() -> None:
    try:
        # Where Ray detects a TPU, it asks Google's metadata service about it.
        ray.init(LOCAL, include_dashboard=False, resources={"TPU": 0}, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise SkyspotError(
            f"--cluster {LOCAL}: Ray could not start: {error}\n"
            "Check that RAY_TMPDIR, or else the temporary folder, has a short path and can be written."
        ) from error


def _join(address: str) -> None:
    """Ray's own attempts would go on for minutes, so the likely faults are looked for first."""
    parts = re.fullmatch(r"\[?([\w.:-]+)\]?:(\d{1,5})", address)
    if not parts or int(parts[2]) >= 2**16:
        raise SkyspotError(
            f"--cluster {public_url(address)}: give {LOCAL}, or the HOST:PORT that `ray start --head` printed."
        )
    try:
        socket.create_connection((parts[1], int(parts[2])), CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SkyspotError(
            f"--cluster {address} cannot be reached: {cause}. Check the address, and that the head is running."
        ) from error
    heads = sorted(find_gcs_addresses())  # of this machine's nodes; a host has many spellings, so only ports compare
    if not any(head.endswith(f":{parts[2]}") for head in heads):
        raise SkyspotError(
            f"--cluster {address}: this machine is no node of a cluster there. "
            + (f"It is one of {' and '.join(heads)}. " if heads else "")
            + "Check the port, and run the scan on one of the cluster's machines, or join this one with: "
            f"ray start --address {address} --num-cpus 0 --num-gpus 0"
        )
    try:
        with patch.dict(os.environ, RAY_gcs_server_port_wait_time_s="1"):  # one attempt
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise SkyspotError(f"--cluster {address} could not be joined: {error}") from error
