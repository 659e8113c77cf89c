"""One training step of `topdown-coco`, on generated scenes and random backbone weights.

The library's step is the training loop's own, and includes reading its batch from the cache. The
baseline's images are ready on the device, so it pays nothing for loading.
"""

import os
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from measure import peak_gigabytes, race
from plain_model import PlainLearner

from course_lib.data.scenes import Scenes
from course_lib.data.views import Views
from course_lib.training.feed import Feed
from course_lib.training.hardware import Hardware
from course_lib.training.learner import Learner
from course_lib.training.loading import build_model
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Recipe
from course_lib.training.recipes import get_recipe
from course_lib.training.settings import override

CPU_BATCH = 16  # at the recipe's 64, one baseline step takes half a minute on two cores


def scenes(recipe: Recipe) -> Views:
    return Views(Scenes("things", "train", recipe.optimiser.batch_size), recipe.model.image_size)


def library_step(recipe: Recipe, hardware: Hardware) -> Callable[[], object]:
    model = build_model(recipe, hardware)
    learner = Learner(model, recipe, hardware)
    batches = Feed(scenes(recipe), model.backbone, recipe, hardware, Monitor()).steps(
        range(recipe.steps)
    )
    return lambda: learner.step(next(batches))


def plain_step(recipe: Recipe, hardware: Hardware) -> Callable[[], object]:
    views = scenes(recipe)
    images = torch.stack([views[index] for index in range(len(views))]).to(hardware.device)
    learner = PlainLearner(build_model(recipe, hardware))
    return lambda: learner.step(images)


def image_step(device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
    default, fp32 = Hardware.choose(device), Hardware.choose(device, "fp32")
    settings = ["model.encoder.pretrained=false"]
    whole = get_recipe("topdown-coco", [*settings, *overrides])
    if default.device.type == "cpu":
        settings.append(f"optimiser.batch_size={CPU_BATCH}")
    recipe = override(get_recipe("topdown-coco", settings), overrides)

    with TemporaryDirectory() as cache, patch.dict(os.environ, COURSE_CACHE=cache):
        # First and alone, because the peak is that of everything so far.
        alone = race({"whole": library_step(whole, default)}, 2, default.device)["whole"]
        peak = peak_gigabytes(default.device)
        contenders = {"baseline": plain_step(recipe, fp32), "fp32": library_step(recipe, fp32)}
        if default.bf16:
            contenders["bf16"] = library_step(recipe, default)
        seconds = race(contenders, rounds, default.device)
        contenders.clear()  # lets go of the cache's files

    fastest = seconds["bf16" if default.bf16 else "fp32"]
    return {
        "hardware": f"{default}, {torch.get_num_threads()} threads, torch {torch.__version__}",
        "batch_size": recipe.optimiser.batch_size,
        **{f"{name}_seconds": value for name, value in seconds.items()},
        "speedup": seconds["baseline"] / fastest,
        "speedup_equal_precision": seconds["baseline"] / seconds["fp32"],
        "whole_batch_size": whole.optimiser.batch_size,
        "whole_batch_images_per_second": whole.optimiser.batch_size / alone,
        "whole_batch_peak_gigabytes": peak,
    }
