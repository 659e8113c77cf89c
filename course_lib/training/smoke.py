"""`COURSE_SIZE=smoke` makes a notebook run all of its code in seconds, with no download."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from course_lib.errors import CourseError
from course_lib.models.config import ViT
from course_lib.training.recipe import Recipe
from course_lib.training.settings import override

SMOKE = "steps=3 data.train_scenes=8 data.validation_scenes=8 data.cache=false"


def at_course_size(recipe: Recipe, output: str | Path) -> tuple[Recipe, Path]:
    """Both as they are; or at smoke size, a tiny recipe and a folder that won't be kept."""
    size = os.environ.get("COURSE_SIZE") or "full"
    if size not in ("full", "smoke"):
        raise CourseError(f"COURSE_SIZE must be smoke or full, not {size!r}")
    if size == "full":
        return recipe, Path(output)
    recipe = override(recipe, f"{SMOKE} optimiser.batch_size=2")
    if isinstance(recipe.model.encoder, ViT):
        recipe = override(recipe, "model.encoder.pretrained=false")
    scratch = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return recipe, Path(scratch)
