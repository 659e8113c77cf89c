"""Clocks and memory gauges."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from course_lib.training.hardware import DTYPES, Hardware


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
    contenders: Mapping[str, Callable[[], object]], rounds: int, device: torch.device
) -> dict[str, float]:
    """Median seconds of each. They take turns, so that a busy moment slows them all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + rounds):
        for name, call in contenders.items():
            seconds[name].append(seconds_of(call, device))
    return {name: median(times[1:]) for name, times in seconds.items()}  # the first warms up


def process_gigabytes() -> float:
    """The peak so far. Windows doesn't say."""
    if sys.platform == "linux":  # `getrusage` would count the parent's too
        status = Path("/proc/self/status").read_text(encoding="utf-8")
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    if sys.platform == "win32":
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def peak_gigabytes(device: torch.device) -> float:
    """So far: of a CUDA device, or else of this whole process."""
    on_cuda = device.type == "cuda"
    return torch.cuda.max_memory_reserved(device) / 1e9 if on_cuda else process_gigabytes()


def matrix_rate(hardware: Hardware) -> float:
    """FLOPs a second in one large product, which no step can beat."""
    side = 2048 if hardware.device.type == "cpu" else 8192
    dtype = DTYPES[hardware.precision]
    matrix = torch.randn(side, side, dtype=dtype, device=hardware.device)
    return (
        2 * side**3 / min(seconds_of(lambda: matrix @ matrix.T, hardware.device) for _ in range(6))
    )


def flops_of(call: Callable[[], object]) -> int:
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()
