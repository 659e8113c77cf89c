"""Starts a new run from another's weights.

The new run keeps a copy of them in `.start/`, with the record of what they were trained on. So it
can resume when the other run is gone, and is never scored on images that either of them has seen.
"""

import shutil

from torch import Tensor

from course_lib.errors import CourseError
from course_lib.files import atomic_write, writing
from course_lib.training.recipes.config import Recipe
from course_lib.training.run_folder import (
    DATA_FILES,
    IMAGE_HASHES,
    MANIFEST,
    START,
    TRAINED_ON,
    WEIGHTS,
    RunFolder,
    checksum,
)


def starting_point(run: RunFolder, given: RunFolder | None, recipe: Recipe) -> RunFolder | None:
    """Find the run whose weights `run` begins with, and refuse another than it has begun with."""
    if given is None or given.path.resolve() == run.path.resolve():
        return run.start()
    if (medium := given.recipe().medium) != recipe.medium:
        raise CourseError(f"{given.path} is a model for {medium}s, and {recipe.name} is not")
    if not run.exists():
        return given
    if (own := run.start()) is None or checksum(own.weights()) != checksum(given.weights()):
        raise CourseError(
            f"{run.path} did not start from the present weights of {given.path}. To go on with "
            f"it, give {run.path} itself as the recipe; or choose another output"
        )
    return own


def keep_start(run: RunFolder, start: RunFolder | None) -> None:
    """Copy any start's weights and its record of training data into a new run."""
    copy = RunFolder(run.path / START)
    shutil.rmtree(copy.path, ignore_errors=True)  # left by a run that stopped before its manifest
    if start is not None:
        copy_run(start, copy, start.step(), start.weights())


def copy_run(run: RunFolder, copy: RunFolder, step: int, weights: dict[str, Tensor]) -> None:
    """Store some weights of a run in another folder, with its recipe and its record of data."""
    with writing(copy.path):
        copy.path.mkdir(exist_ok=True)
        if not copy.exists():
            keep_start(copy, run.start())
        for name in (DATA_FILES, IMAGE_HASHES, TRAINED_ON, MANIFEST):
            if (run.path / name).exists():
                atomic_write(copy.path / name, (run.path / name).read_bytes())
    copy.save(WEIGHTS, step, weights)
