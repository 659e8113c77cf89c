"""Clocks and memory gauges."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch


@contextmanager
def fresh_cache() -> Iterator[None]:
    with TemporaryDirectory() as cache, patch.dict(os.environ, COURSE_CACHE=cache):
        yield


def seconds_of(call: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    call()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - started


def race(
    contenders: dict[str, Callable[[], object]], rounds: int, device: torch.device
) -> dict[str, float]:
    """Median seconds of each. They take turns, so that a busy moment slows them all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, call in contenders.items():
            seconds[name].append(seconds_of(call, device))
    return {name: median(times[1:]) for name, times in seconds.items()}  # the first warms up


def peak_gigabytes(device: torch.device) -> float | None:
    """So far: of a CUDA device, or else of this whole process. Windows doesn't say."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device) / 1e9
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
