"""What a reader's machine has, in the terms that matter for the lessons."""

import platform
import shutil
from importlib.metadata import version
from pathlib import Path

import torch

from course_lib.training.hardware import Hardware
from course_lib.viz.tables import show_table

NEEDED_GIGABYTES = 5


def show_setup() -> None:
    cpu, best = Hardware.choose("cpu"), Hardware.choose()
    free = shutil.disk_usage(Path.home()).free / 1e9
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "timm", "ipywidgets"))
    found = {
        "Python": (platform.python_version(), "Fine."),
        "Libraries": (libraries, "Fine."),
        "CPU": (
            f"{torch.get_num_threads()} threads, {'with' if cpu.bf16 else 'no'} bf16 instructions",
            "Fine." if cpu.bf16 else "Fine. The backbone will run in fp32, which is slower.",
        ),
        "GPU": (
            "none" if best == cpu else str(best),
            "The lessons need none." if best == cpu else "The training notebooks will use it.",
        ),
        "Free disk": (
            f"{free:.0f} GB",
            "Fine." if free > NEEDED_GIGABYTES else f"Training wants {NEEDED_GIGABYTES} GB.",
        ),
    }
    show_table({name: {"Found": has, "Verdict": says} for name, (has, says) in found.items()})
