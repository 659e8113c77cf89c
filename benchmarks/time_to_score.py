"""How long a mini recipe trains until it reaches a given score, with Muon and with a tuned Adam.

The learning rate stays at its peak, because a schedule would need to know when the run ends.
A run's seconds are its steps times the seconds of one. The optimisers take turns while those are
timed, so that a busy minute favours neither. Encoding and scoring, which cost both the same, are
left out.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import torch
from measure import race

from course_lib.data.dataset import LabelledImageDataset
from course_lib.data.transforms import label_view
from course_lib.errors import CourseError
from course_lib.metrics import fg_ari, mbo
from course_lib.settings import assign
from course_lib.training.hardware import Hardware
from course_lib.training.inference import BackboneCache, label_maps, segment
from course_lib.training.loader import FeatureLoader
from course_lib.training.loading import Model, build_model
from course_lib.training.loop import Trainer, fit_components
from course_lib.training.monitor import Monitor
from course_lib.training.recipes import get_recipe
from course_lib.training.recipes.config import Recipe
from course_lib.training.sources import first_images, generated, train_dataset, training_views

# FG-ARI and mBO in percent: nine tenths of what each recipe was made to reach.
GOALS = {
    "slots-mini": (67.5, 0.0),
    "dinosaur-mini": (67.5, 46.8),
    "topdown-mini": (67.5, 46.8),
    "videosaur-mini": (63.0, 46.8),
}
ADAM_RATES = (3e-3, 1e-3, 8e-3)
PATIENCE = 3.5  # Adam is stopped after this many times Muon's seconds
CHECKS = 40  # in as many steps as the recipe has
TIMED_STEPS = 10  # in each round
VALIDATION_IMAGES = 320


def scorer(recipe: Recipe, hardware: Hardware) -> Callable[[Model], list[float]]:
    """Make a quick measure of FG-ARI and mBO, on the first validation scenes."""
    dataset, cache = generated(recipe, "validation"), BackboneCache()
    if dataset is None:
        raise CourseError("this benchmark needs generated scenes")
    size = min(recipe.evaluation.mask_size, 112)
    if isinstance(dataset, LabelledImageDataset):
        inputs = [first_images(recipe, dataset, VALIDATION_IMAGES)]
        labels = [[dataset.labels(index).instances] for index in range(len(inputs[0]))]
    else:
        frames = dataset.length
        videos = range(len(dataset))[: VALIDATION_IMAGES // frames]
        inputs = [first_images(recipe, dataset, frames, video) for video in videos]
        labels = [list(dataset.instances(video)) for video in videos]
    true = torch.stack([torch.stack([label_view(ids, size) for ids in each]) for each in labels])

    def score(model: Model) -> list[float]:
        found = [segment(model, images, hardware, cache=cache) for images in inputs]
        masks = torch.cat([each.masks(recipe.evaluation.masks) for each in found])
        maps = label_maps(masks, size).view_as(true)
        return [100 * float(metric(maps, true).nanmean()) for metric in (fg_ari, mbo)]

    return score


def start_training(recipe: Recipe, hardware: Hardware) -> tuple[Model, Callable[[int], None]]:
    """Build a new model, and a function that trains it for a number of further steps."""
    recipe = assign(recipe, {"steps": 10**9, "optimiser.hold": 0.5})
    model = build_model(recipe, hardware)
    views = training_views(recipe, train_dataset(recipe, None), model.backbone.side)
    loader = FeatureLoader(views, model.backbone, recipe, hardware, Monitor())
    fit_components(model, loader)
    trainer, batches = Trainer(model, recipe, hardware), loader.batches(range(recipe.steps))

    def take_steps(count: int) -> None:
        for batch in islice(batches, count):
            trainer.step(batch)

    return model, take_steps


def step_seconds(recipes: dict[str, Recipe], hardware: Hardware, rounds: int) -> dict[str, float]:
    """Time a step of each recipe, with its loading."""
    runs = {
        name: partial(start_training(recipe, hardware)[1], TIMED_STEPS)
        for name, recipe in recipes.items()
    }
    return {name: t / TIMED_STEPS for name, t in race(runs, rounds, hardware.device).items()}


def train_to_goal(
    recipe: Recipe, hardware: Hardware, score: Callable[[Model], list[float]], most_steps: float
) -> dict[str, Any]:
    """Train until both scores are reached, or until the steps have run out."""
    goal, every = GOALS[recipe.name], math.ceil(recipe.steps / CHECKS)
    model, take_steps = start_training(recipe, hardware)
    steps, reached = 0, False
    while not reached and steps < most_steps:
        take_steps(every)
        steps, scores = steps + every, score(model)
        reached = all(value >= needed for value, needed in zip(scores, goal, strict=True))
    return {"reached": reached, "steps": steps} | dict(zip(("fg_ari", "mbo"), scores, strict=True))


def race_optimisers(recipe: Recipe, hardware: Hardware, rounds: int) -> dict[str, Any]:
    """Train with Muon, and with Adam at each rate for as long as that could still matter."""
    adam = assign(recipe, {"optimiser.name": "adam"})
    step = step_seconds({"muon": recipe, "adam": adam}, hardware, rounds)
    score = scorer(recipe, hardware)

    def run(recipe: Recipe, most_steps: float) -> dict[str, Any]:
        result = train_to_goal(recipe, hardware, score, most_steps)
        return result | {"seconds": result["steps"] * step[recipe.optimiser.name]}

    results = {"muon": (muon := run(recipe, 2 * recipe.steps))}
    limit = PATIENCE * muon["seconds"] / step["adam"]  # in Adam's steps
    for rate in ADAM_RATES:
        result = run(assign(adam, {"optimiser.learning_rate": rate}), limit)
        results[f"adam {rate}"], limit = result, min(limit, result["steps"])
    speedup = limit * step["adam"] / muon["seconds"]
    return results | {"speedup": speedup if muon["reached"] else 0.0}


def time_to_score(device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
    """All mini recipes, or the one that `--set name=...` chooses. The speedup is the lowest."""
    names = [word.removeprefix("name=") for word in overrides if word.startswith("name=")] or GOALS
    if not GOALS.keys() >= set(names):
        raise CourseError(f"name must be one of {', '.join(GOALS)}")
    results: dict[str, Any] = {}
    for name in names:
        recipe = get_recipe(name, [word for word in overrides if not word.startswith("name=")])
        raced = race_optimisers(recipe, Hardware.choose(device, recipe.precision), rounds)
        results |= {f"{name} {key}": value for key, value in raced.items()}
    return results | {"speedup": min(results[f"{name} speedup"] for name in names)}
