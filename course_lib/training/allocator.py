"""Stops glibc from handing a step's memory back to the system, only to ask for it again."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """Keep up to 1 GB for reuse. The page faults saved are up to a third of a small CPU step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # the most that its manual allows
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
