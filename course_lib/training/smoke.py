"""`COURSE_SIZE=smoke` makes a notebook run all of its code in seconds, with no download."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path
from typing import TypeVar

from course_lib.errors import CourseError
from course_lib.models.config import ViT
from course_lib.training.recipe import Recipe
from course_lib.training.settings import override

SMOKE = "steps=3 data.train_scenes=8 data.validation_scenes=8 data.cache=false"
Size = TypeVar("Size")


def is_smoke() -> bool:
    size = os.environ.get("COURSE_SIZE") or "full"
    if size not in ("full", "smoke"):
        raise CourseError(f"COURSE_SIZE must be smoke or full, not {size!r}")
    return size == "smoke"


def sized(full: Size, smoke: Size) -> Size:
    return smoke if is_smoke() else full


def claim(holds: object, statement: str) -> None:
    """Assert what a lesson's text says of a result. At smoke size, results mean nothing."""
    if not is_smoke() and not holds:
        raise AssertionError(f"The text says that {statement}, but in this run that is not so.")


def without_downloads(recipe: Recipe) -> Recipe:
    """As it is; or at smoke size, with random weights in its backbone."""
    if is_smoke() and isinstance(recipe.model.encoder, ViT):
        return override(recipe, "model.encoder.pretrained=false")
    return recipe


def at_course_size(recipe: Recipe, output: str | Path) -> tuple[Recipe, Path]:
    """Both as they are; or at smoke size, a tiny recipe and a folder that won't be kept."""
    if not is_smoke():
        return recipe, Path(output)
    scratch = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return without_downloads(override(recipe, f"{SMOKE} optimiser.batch_size=2")), Path(scratch)
