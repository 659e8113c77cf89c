"""What the lessons share: sample data, the shipped models, a short training loop, and claims.

`COURSE_SIZE=smoke` makes a notebook run all of its code in seconds, with no download. Only this
module reads that variable, so it changes nothing outside the notebooks.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Container
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from course_lib.data.download.catalogue import DOWNLOADS
from course_lib.data.images import read_image
from course_lib.data.scenes import MovingKind, MovingScenes, SceneKind, Scenes, Split
from course_lib.data.transforms import label_view, patch_flow, square_view
from course_lib.data.video_files import VideoFile
from course_lib.errors import CourseError
from course_lib.metrics import fg_ari, mbo
from course_lib.models.config import ViTConfig
from course_lib.models.image import ImageModel
from course_lib.models.video import VideoModel
from course_lib.settings import override
from course_lib.training.hardware import Hardware
from course_lib.training.inference import backbone_outputs, inferring, label_maps
from course_lib.training.loading import Model, build_model, load_model, load_weights
from course_lib.training.loop import Trainer
from course_lib.training.recipes import GPU_RECIPES, get_recipe
from course_lib.training.recipes.config import Recipe, RunConfig
from course_lib.training.recipes.mini import DINOSAUR_MINI
from course_lib.training.recipes.small_gpu import T4_DATA
from course_lib.training.run_folder import SHIPPED, RunFolder

MEDIA = Path(__file__).parent / "media"  # its credits.csv has each file's author and licence
STRICT = "COURSE_STRICT_CLAIMS"  # an environment variable
SMOKE = "steps=3 data.train_scenes=8 data.validation_scenes=8 data.cache=false"
MOST_TRIES = 50  # scenes that are drawn for each one that is asked for
Value = TypeVar("Value")


def is_smoke() -> bool:
    """Whether `COURSE_SIZE` asks for the smoke size."""
    size = os.environ.get("COURSE_SIZE") or "full"
    if size not in ("full", "smoke"):
        raise CourseError(f"COURSE_SIZE must be smoke or full, not {size!r}")
    return size == "smoke"


def sized(full: Value, smoke: Value) -> Value:
    """Pick the value for the real size, or the one for the smoke size."""
    return smoke if is_smoke() else full


def claim(holds: object, statement: str) -> None:
    """Compare a result with what a lesson's text says of it. At smoke size, it means nothing.

    A learner may have changed a value, and gets a note. `make course` sets STRICT, and stops.
    """
    if is_smoke() or holds:
        return
    message = f"The text says that {statement}, but in this run that is not so."
    if os.environ.get(STRICT):
        raise AssertionError(message)
    print(f"Note: {message}")


def _with_smoke_backbone(config: Any) -> Any:
    if not (is_smoke() and isinstance(encoder := config.encoder, ViTConfig)):
        return config
    depth = 1 + encoder.trained_blocks
    return replace(config, encoder=replace(encoder, pretrained=False, depth=depth))


def without_downloads(recipe: Recipe) -> Recipe:
    """At smoke size, give the recipe a shallow backbone with random weights."""
    model: Any = _with_smoke_backbone(recipe.model)
    return replace(recipe, model=model)


def at_course_size(recipe: Recipe, output: str | Path) -> tuple[Recipe, Path]:
    """At smoke size, swap the recipe for a tiny one, and the folder for one that won't be kept."""
    if not is_smoke():
        return recipe, Path(output)
    scratch = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return without_downloads(override(recipe, f"{SMOKE} optimiser.batch_size=2")), Path(scratch)


def offer_gpu_recipe(recipe: Recipe) -> None:
    """Where there is a CUDA GPU and the recipe is a small one, name one that makes use of it."""
    if torch.cuda.is_available() and recipe.name not in (each.name for each in GPU_RECIPES):
        name = next(name for name in T4_DATA if get_recipe(name).medium == recipe.medium)
        dataset = T4_DATA[name]
        folder = Path("data", dataset, DOWNLOADS[dataset].inside).as_posix()
        print(
            f"This machine has a GPU ({torch.cuda.get_device_name()}). For a larger model on real "
            f"data, sized for an hour on a T4, run `!course download {dataset} --yes` in a cell, "
            f'and set recipe = "{name}" and data = "{folder}".'
        )


def lesson_model(config: Any) -> Model:
    """Build the model for a config, as a `build`. At smoke size, its backbone is random."""
    config = _with_smoke_backbone(config)
    return (VideoModel if isinstance(config, VideoModel.config_class) else ImageModel)(config)


def shipped_model(name: str) -> Model:
    """Load one of the course's own checkpoints on the CPU, frozen."""
    if not is_smoke():
        return load_model(SHIPPED / name, "cpu").requires_grad_(False)
    run = RunFolder(SHIPPED / name)  # `load_model` would refuse the random backbone
    model = build_model(run.recipe(), Hardware.choose("cpu"), lesson_model)
    load_weights(model, run.weights(), run.path)
    return model.eval().requires_grad_(False)


def run_backbone(model: Model, images: Tensor) -> Tensor | tuple[Tensor, ...]:
    """Encode uint8 [..., 3, size, size] to features [..., patch, width]; for video, keys too."""
    outputs = backbone_outputs(model, images, Hardware.choose("cpu"))
    return outputs if len(outputs) > 1 else outputs[0]


class _LessonModel(nn.Module):
    """Presents a lesson's module and its loss function as a model that the `Trainer` can train."""

    quantizer = None

    def __init__(self, module: nn.Module, loss: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.module, self.loss = module, loss

    def forward(self, indices: Tensor) -> SimpleNamespace:
        return SimpleNamespace(losses={"loss": self.loss(indices)})

    def parameter_groups(self, update_rate: float) -> list[dict[str, Any]]:
        return []


def fit(
    module: nn.Module,
    loss: Callable[[Tensor], Tensor],
    samples: int,
    steps: int,
    look: Callable[[int], object] | None = None,
) -> Tensor:
    """Train a module with the library's `Trainer` and the mini recipes' Muon. Return the losses.

    loss: takes the indices of a batch, which are below `samples`.
    look: is given the step, at the start and after each tenth, with the module in evaluation mode.
    """
    optimiser = replace(DINOSAUR_MINI.optimiser, warmup_steps=steps // 5)
    settings = RunConfig("lesson", steps, int(torch.randint(2**31, ())), optimiser=optimiser)
    hardware = Hardware.choose("cpu", "fp32")
    trainer = Trainer(_LessonModel(module, loss), settings, hardware)
    losses, batches = [], torch.randint(samples, (steps, optimiser.batch_size))
    for step in range(steps + 1):
        if look is not None and (step % max(steps // 10, 1) == 0 or step == steps):
            with inferring(module, hardware):
                look(step)
        if step < steps:
            losses.append(trainer.step({"indices": batches[step]})["loss"])
    return torch.stack(losses)


def score(masks: Tensor, true: Tensor) -> dict[str, float]:
    """Score label maps or soft masks [batch, ..., slot, patch], as means in percent."""
    if masks.is_floating_point():
        masks = label_maps(masks.flatten(end_dim=-3), true.shape[-1]).view_as(true)
    metrics = {"FG-ARI": fg_ari, "mBO": mbo}
    return {name: 100 * float(metric(masks, true).nanmean()) for name, metric in metrics.items()}


class SceneBatch(NamedTuple):
    """Generated scenes and their labels."""

    images: Tensor  # uint8 [batch, 3, size, size]
    instances: Tensor  # [batch, size, size]; 0 is the background
    classes: Tensor


class ClipBatch(NamedTuple):
    """Generated clips, their labels and their true motion."""

    frames: Tensor  # uint8 [batch, time, 3, size, size]
    instances: Tensor  # [batch, time, size, size]
    flow: Tensor  # [batch, time, patch, 2]: (down, across) to the next frame, in patches


def scene_batch(
    kind: SceneKind,
    count: int,
    size: int,
    split: Split = "validation",
    objects: Container[int] | None = None,
    label_size: int | None = None,
) -> SceneBatch:
    """Generate the first scenes of a split, at `size` pixels.

    objects: take only scenes in which the number of visible objects is one of these.
    """
    scenes = Scenes(kind, split, MOST_TRIES * count)
    chosen = (
        (picture, labels)
        for picture, labels in map(scenes.__getitem__, range(len(scenes)))
        if objects is None or np.count_nonzero(np.bincount(labels.instances.flat)[1:]) in objects
    )
    views = [
        (square_view(picture, size), *(label_view(ids, label_size or size) for ids in labels))
        for picture, labels in islice(chosen, count)
    ]
    if len(views) < count:
        raise CourseError(f"too few scenes of {kind} have a number of objects in {objects}")
    return SceneBatch(*map(torch.stack, zip(*views, strict=True)))


def clip_batch(
    kind: MovingKind,
    count: int,
    size: int,
    side: int = 14,
    frames: int = 8,
    split: Split = "validation",
) -> ClipBatch:
    """Generate the first clips of a split. side: of the grid of patches."""
    scenes = MovingScenes(kind, split, count, frames)
    clips = [
        (
            torch.stack([square_view(frame, size) for frame in scenes.frames(video)]),
            torch.stack([label_view(ids, size) for ids in scenes.instances(video)]),
            torch.stack([patch_flow(flow, side) for flow in scenes.flows(video)]),
        )
        for video in range(count)
    ]
    return ClipBatch(*map(torch.stack, zip(*clips, strict=True)))


def photo_files() -> dict[str, Path]:
    """List the course's own photos of several objects, by name."""
    return {path.stem: path for path in sorted(MEDIA.glob("*.jpg"))}


def real_photos(size: int) -> dict[str, Tensor]:
    """Load the centre squares of the `photo_files`, as uint8 [3, size, size]."""
    return {name: square_view(read_image(path), size) for name, path in photo_files().items()}


def real_video(size: int, name: Literal["pucks", "cockatoo"] = "pucks") -> Tensor:
    """Load a film of two pucks that repel each other, or of a bird: uint8 [time, 3, size, size]."""
    frames = VideoFile(MEDIA / f"{name}.mp4").frames()
    return torch.stack([square_view(frame, size) for frame in frames])
