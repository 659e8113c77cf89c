"""What a learner waits for in a notebook: a check, and a slider."""

import time
from contextlib import redirect_stdout, suppress
from io import StringIO
from typing import Any

import torch
from measure import race

from course_lib import Segmenter
from course_lib.checks.assignments.capstone import lent
from course_lib.checks.catalogue import EXERCISES
from course_lib.checks.notebook import NotPassed, check
from course_lib.data.images import read_image
from course_lib.lesson import photo_files
from course_lib.viz.figures import encode, row
from course_lib.viz.own_files import as_rgb
from course_lib.viz.widgets import explorer


def check_seconds(name: str) -> float:
    """For the mistake that is looked for last, with its picture."""
    exercise, started = EXERCISES[name], time.perf_counter()
    answer = lent(exercise.slipping(list(exercise.hints)[-1:]))
    with redirect_stdout(StringIO()), suppress(NotPassed):
        eval("check(name)", {"check": check, "name": name, name: answer})  # as a cell calls it
    return time.perf_counter() - started


def interactive(device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
    """The slider is notebook 14's, which runs a model. Its baseline draws with matplotlib."""
    segmenter, photo = Segmenter("photos", device, remember=True), read_image(photo_files()["dogs"])

    def draw(slots: int = 7) -> dict[str, Any]:
        return {"slots": as_rgb(segmenter.photo(photo, slots).overlay())}

    slider = explorer("", draw, slots=(7, 16)).children[1]
    contenders = {
        "slider": lambda: setattr(slider, "index", 1 - slider.index),
        "figure": lambda: encode(row("", draw())),
    }
    seconds = race(contenders, 2 * rounds, torch.device("cpu"))
    return {
        "slowest_check_seconds": max(map(check_seconds, EXERCISES)),
        "slider_milliseconds": 1000 * seconds["slider"],
        "baseline_milliseconds": 1000 * seconds["figure"],
        "speedup": seconds["figure"] / seconds["slider"],
    }
