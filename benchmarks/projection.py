"""A paper's recipe at its real size: its speed, its memory, and the hours that a whole run takes.

The pictures are generated, and held in memory, so a slow disk or too few cores to decode JPEGs
would add to these hours. The baseline is the same model in fp32, with no cache and no compiler.
"""

import gc
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

import torch
from measure import fresh_cache, peak_gigabytes, seconds_of

from course_lib.data.cache import cache_folder
from course_lib.data.dataset import ImageDataset, Picture, VideoDataset
from course_lib.data.scenes import MovingScenes, Scenes
from course_lib.models.config import ViTConfig
from course_lib.models.image import ImageModel
from course_lib.settings import assign
from course_lib.training.evaluation.scoring import score_images, score_videos
from course_lib.training.hardware import Hardware
from course_lib.training.loader import FeatureLoader
from course_lib.training.loading import build_model
from course_lib.training.loop import SAVE_SECONDS, Trainer, save, should_compile
from course_lib.training.monitor import Monitor
from course_lib.training.recipes import get_recipe
from course_lib.training.recipes.config import ImageRecipe, Recipe, VideoRecipe
from course_lib.training.recipes.papers import dataset_of
from course_lib.training.run_folder import RunFolder
from course_lib.training.sources import training_views

# The views that a run caches, and the images or frames that it is scored on. VideoSAUR's cache for
# MOVi would take a terabyte, so it is timed without.
CACHED = {"coco": 2 * 118_287, "movi-c": 87_633, "movi-e": 87_741}
SCORED = {"coco": 5000, "voc": 1449, "clevr6": 7500, "ytvis": 9000, "movi-c": 6000, "movi-e": 6000}
CPU_BATCH = 2


class Repeated(ImageDataset):
    name = fingerprint = "repeated scenes"

    def __init__(self, count: int) -> None:
        self.count, self.pictures = count, list(map(Scenes("things", "train", 8).image, range(8)))

    def __len__(self) -> int:
        return self.count

    def image(self, index: int) -> Picture:
        return self.pictures[index % 8]


class RepeatedClip(VideoDataset):
    name = fingerprint = "a repeated clip"

    def __init__(self, count: int) -> None:
        self.clip = list(MovingScenes("moving", "train", 1).frames(0))
        self.lengths = [len(self.clip)] * count

    def frames(self, video: int, start: int = 0) -> Iterator[Picture]:
        return iter(self.clip[start:])


class Timed:
    """The training loop's own loader and trainer, with the GPU waited for only at the very end."""

    def __init__(
        self, recipe: Recipe, hardware: Hardware, steps: int, accumulate: int, compile: bool
    ) -> None:
        on_cpu, model = hardware.device.type == "cpu", build_model(recipe, hardware)
        count = recipe.optimiser.batch_size * (8 if on_cpu else 64)  # more than a GPU's caches hold
        dataset = RepeatedClip(count) if isinstance(recipe, VideoRecipe) else Repeated(count)
        views, started = training_views(recipe, dataset, model.backbone.side), time.perf_counter()
        loader = FeatureLoader(views, model.backbone, recipe, hardware, Monitor())
        self.view_seconds = (time.perf_counter() - started) / len(views)
        self.trainer = Trainer(model, recipe, hardware, accumulate, compile)
        batches = loader.batches(range(recipe.steps))

        def take(count: int) -> None:
            for batch in islice(batches, count):
                self.trainer.step(batch)

        self.start_seconds = seconds_of(lambda: take(1 if on_cpu else 10), hardware.device)
        self.step_seconds = seconds_of(lambda: take(steps), hardware.device) / steps


def fitting(recipe: Recipe, hardware: Hardware, steps: int, compile: bool) -> Timed:
    """In as few parts as fit the GPU."""
    accumulate = 1
    while True:
        gc.collect()
        shutil.rmtree(cache_folder(), ignore_errors=True)  # a temporary one; building it is timed
        if hardware.device.type == "cuda":
            torch.compiler.reset()
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(hardware.device)
        try:
            return Timed(recipe, hardware, steps, accumulate, compile)
        except torch.OutOfMemoryError:
            if recipe.optimiser.batch_size % (accumulate := 2 * accumulate):
                raise


def scoring_seconds(trainer: Trainer, recipe: Recipe) -> float:
    """For one image or frame."""
    model, given = trainer.model, (trainer.hardware, Monitor())
    started = time.perf_counter()
    if isinstance(model, ImageModel):
        assert isinstance(recipe, ImageRecipe)
        score_images(model, recipe, Scenes("things", "validation", 16), *given)
    else:
        score_videos(model, recipe, MovingScenes("moving", "validation", 1, 16), *given, draws=1)
    return (time.perf_counter() - started) / 16


@dataclass(frozen=True)
class Projection:
    recipe: str

    def __call__(self, device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
        whole, hardware = get_recipe(self.recipe, overrides), Hardware.choose(device)
        on_cpu, dataset = hardware.device.type == "cpu", dataset_of(whole)
        cached = CACHED.get(dataset, 0) if whole.medium == "image" and whole.data.cache else 0
        changes: dict[str, Any] = {"data.cache": bool(cached), "data.flip": False}
        changes |= {"optimiser.batch_size": CPU_BATCH} if on_cpu else {}
        changes |= (
            {"model.encoder.pretrained": False}
            if isinstance(whole.model.encoder, ViTConfig)
            else {}
        )
        recipe, steps = assign(whole, changes), rounds * (1 if on_cpu else 40)

        with fresh_cache(), TemporaryDirectory() as folder:
            timed = fitting(recipe, hardware, steps, should_compile(whole, hardware))
            peak, trainer = peak_gigabytes(hardware.device), timed.trainer
            saving = seconds_of(partial(save, trainer, RunFolder(folder)), hardware.device)
            per_second = recipe.optimiser.batch_size / timed.step_seconds
            training = whole.steps * whole.optimiser.batch_size / per_second
            extra = timed.start_seconds + cached * timed.view_seconds
            extra += training * min(saving, 1) / SAVE_SECONDS
            extra += SCORED[dataset] * scoring_seconds(trainer, recipe)
            result = {
                "hardware": f"{hardware}, torch {torch.__version__}",
                "batch_size": recipe.optimiser.batch_size,
                "accumulate": trainer.accumulate,
                f"{'clips' if whole.medium == 'video' else 'images'}_per_second": per_second,
                "peak_gigabytes": peak,
                "training_hours": training / 3600,
                "end_to_end_hours": (training + extra) / 3600,
            }
            del timed, trainer
            plain = fitting(
                assign(recipe, {"data.cache": False}),
                replace(hardware, precision="fp32"),
                rounds,
                False,
            )
        return result | {
            "baseline_step_seconds": plain.step_seconds,
            "speedup": plain.step_seconds * per_second / recipe.optimiser.batch_size,
        }
