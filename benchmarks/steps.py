"""One training step of a paper's recipe, on generated scenes and random backbone weights.

The library's step is the training loop's own. It includes reading its batch from the cache, or
making and encoding its frames. The baseline's are ready on the device, so it pays nothing to load.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from measure import flops_of, fresh_cache, matrix_rate, peak_gigabytes, race
from plain_model import PlainTrainer
from plain_video_model import PlainVideoTrainer

from course_lib.data.transforms import TransformedClips, TransformedImages
from course_lib.models.video import VideoModel
from course_lib.settings import assign, override
from course_lib.training.hardware import Hardware
from course_lib.training.loader import FeatureLoader, StepBatches, StepSampler
from course_lib.training.loading import Model, build_model
from course_lib.training.loop import Trainer, should_compile
from course_lib.training.monitor import Monitor
from course_lib.training.recipes import get_recipe
from course_lib.training.recipes.config import Recipe
from course_lib.training.sources import train_dataset, training_views


def one_batch_of_scenes(recipe: Recipe, model: Model) -> TransformedImages | TransformedClips:
    recipe = assign(recipe, {"data.train_scenes": recipe.optimiser.batch_size, "data.flip": False})
    return training_views(recipe, train_dataset(recipe, None), model.backbone.side)


def library_step(recipe: Recipe, hardware: Hardware) -> Callable[[], object]:
    model = build_model(recipe, hardware)
    trainer = Trainer(model, recipe, hardware, compile=should_compile(recipe, hardware))
    loader = FeatureLoader(
        one_batch_of_scenes(recipe, model), model.backbone, recipe, hardware, Monitor()
    )
    batches = loader.batches(range(recipe.steps))
    for _ in range(3 * trainer.cuda_graphs):  # a CUDA graph is recorded in the first steps
        trainer.step(next(batches))
    return lambda: trainer.step(next(batches))


def plain_step(recipe: Recipe, hardware: Hardware) -> Callable[[], object]:
    model = build_model(recipe, hardware)
    views = one_batch_of_scenes(recipe, model)
    images = StepBatches(views, StepSampler(len(views), len(views), 0))[0]["images"].to(
        hardware.device
    )
    trainer = PlainVideoTrainer(model) if isinstance(model, VideoModel) else PlainTrainer(model)
    return lambda: trainer.step(images)


@dataclass(frozen=True)
class StepBenchmark:
    recipe: str
    settings: dict[str, Any]
    cpu_batch: int  # at the recipe's batch, a baseline step takes minutes on two cores
    gpu_batch: int  # so that the three contenders fit a card of 12 GB together
    whole_batch: bool = False  # also run the library alone at the recipe's batch, for its memory

    def __call__(self, device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
        default, fp32 = Hardware.choose(device), Hardware.choose(device, "fp32")
        base = assign(get_recipe(self.recipe), {"model.encoder.pretrained": False, **self.settings})
        on_cpu = default.device.type == "cpu"
        small = {"optimiser.batch_size": self.cpu_batch if on_cpu else self.gpu_batch}
        recipe, whole = override(assign(base, small), overrides), override(base, overrides)
        recipe.check()

        with fresh_cache():
            # First and alone, because the peak is that of everything so far.
            alone = run_alone(whole, default) if self.whole_batch else {}
            contenders = {"baseline": plain_step(recipe, fp32), "fp32": library_step(recipe, fp32)}
            if default.precision != "fp32":
                contenders[default.precision] = library_step(recipe, default)
            seconds = race(contenders, rounds, default.device)
            contenders.clear()
            flops = flops_of(library_step(assign(recipe, {"steps": 100}), fp32))  # not compiled

        return {
            "hardware": f"{default}, {torch.get_num_threads()} threads, torch {torch.__version__}",
            "batch_size": recipe.optimiser.batch_size,
            **{f"{name}_seconds": value for name, value in seconds.items()},
            "speedup": seconds["baseline"] / seconds[default.precision],
            "speedup_equal_precision": seconds["baseline"] / seconds["fp32"],
            "arithmetic_limit": seconds["baseline"] * matrix_rate(default) / flops,
            "arithmetic_limit_equal_precision": seconds["baseline"] * matrix_rate(fp32) / flops,
            **alone,
        }


def run_alone(recipe: Recipe, hardware: Hardware) -> dict[str, Any]:
    seconds = race({"whole": library_step(recipe, hardware)}, 2, hardware.device)["whole"]
    return {
        "whole_batch_size": recipe.optimiser.batch_size,
        "whole_batch_images_per_second": recipe.optimiser.batch_size / seconds,
        "whole_batch_peak_gigabytes": peak_gigabytes(hardware.device),
    }
