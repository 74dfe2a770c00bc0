"""Settings of the whole process that make steps faster, for as long as training lasts."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
LARGEST_REUSED_BYTES = 32 * 2**20  # the most that glibc allows, and where its own adjustment ends
KEPT_FREE_BYTES = 2**30


@contextmanager
def tuned_for_steps() -> Iterator[None]:
    with ExitStack() as undo:
        # On pieces as small as crops, OpenCV's threads only get in the way of PyTorch's.
        undo.callback(cv2.setNumThreads, cv2.getNumThreads())
        cv2.setNumThreads(1)
        if platform.libc_ver()[0] == "glibc":
            # Otherwise each step's tensors go back to the system, and clearing their pages anew takes a tenth of it.
            libc = ctypes.CDLL(None)
            libc.mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
            libc.mallopt(M_TRIM_THRESHOLD, KEPT_FREE_BYTES)
            undo.callback(libc.malloc_trim, 0)
            undo.callback(libc.mallopt, M_TRIM_THRESHOLD, 2 * LARGEST_REUSED_BYTES)
        yield
