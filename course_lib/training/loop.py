"""The training loop."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from course_lib.errors import CourseError
from course_lib.nn.quantizer import perplexity
from course_lib.training.feed import Feed
from course_lib.training.hardware import Hardware
from course_lib.training.inference import Segmented, segment
from course_lib.training.learner import Learner, learning_rate
from course_lib.training.loading import build_model, trained_weights
from course_lib.training.monitor import Monitor, Record
from course_lib.training.recipe import Recipe
from course_lib.training.run_folder import RESUME, WEIGHTS, RunFolder
from course_lib.training.sources import (
    first_images,
    train_source,
    training_views,
    validation_source,
)

SAVE_SECONDS = 60.0
COMPONENT_VIEWS = 512  # how many views the principal components are fitted to
PREVIEWS = 6


def train(
    recipe: Recipe,
    output: str | Path,
    data: str | Path | None = None,
    device: str | None = None,
    monitor: Monitor | None = None,
) -> RunFolder:
    """Train `recipe` into the folder `output`, or go on with the run that is there."""
    monitor = monitor or Monitor()
    run, folder = RunFolder(output), None if data is None else Path(data).expanduser()
    recipe.check()
    hardware = Hardware.choose(device, recipe.precision)
    source = train_source(recipe, folder)
    run.require_usable(recipe, source.fingerprint)
    if run.step() == recipe.steps:
        monitor.say(f"This run has finished its {recipe.steps:,} steps.")
        return run
    if (validation := validation_source(recipe, folder)) is not None:
        validation.check()

    with run.locked(), hardware.seeded(recipe.seed):
        run.require_usable(recipe, source.fingerprint)  # another process may have got here first
        if run.step() and not run.step(RESUME):
            raise CourseError(f"{run.path} has weights but no {RESUME}, so it can't be resumed")
        model = build_model(recipe, hardware)
        learner = Learner(model, recipe, hardware)
        views = training_views(recipe, source, model.backbone.side)
        amount = f"{len(source):,} {source.unit}{'s' * (len(source) != 1)}"
        monitor.say(f"{recipe.name}: {amount} from {source.name}, on {hardware}.")
        if steps_done := run.step(RESUME):
            learner.restore(run.load(RESUME), steps_done, run.path / RESUME)
            monitor.say(f"Resuming after step {steps_done:,}.")

        feed = Feed(views, model.backbone, recipe, hardware, monitor)
        if model.components is not None and not steps_done:
            model.components.fit(feed.sample(COMPONENT_VIEWS))
        run.write_manifest(recipe, folder, source.fingerprint)

        images = first_images(recipe, validation or source, PREVIEWS)
        take_steps(learner, feed, run, monitor, partial(segment, model, images, hardware))
    return run


def take_steps(
    learner: Learner, feed: Feed, run: RunFolder, monitor: Monitor, preview: Callable[[], Segmented]
) -> None:
    first, last = learner.steps_done, learner.recipe.steps
    history = run.rewind_history(first)
    log_every = min(max(last // 100, 1), 200)
    saved_at = time.monotonic()
    meter = Meter()
    with monitor.progress("Training", first, last, "step") as advance:
        for batch in feed.steps(range(first, last)):
            meter.data_arrived()
            meter.add(learner.step(batch))
            advance(1)
            if learner.steps_done % log_every == 0 or learner.steps_done == last:
                history.append(meter.record(learner))
                if not math.isfinite(history[-1]["loss"]):
                    raise diverged(learner, run)
                run.append(history[-1])
                monitor.update(history, preview)
                meter = Meter()
            if time.monotonic() - saved_at >= SAVE_SECONDS:
                save(learner, run)
                saved_at = time.monotonic()
    save(learner, run)


def save(learner: Learner, run: RunFolder) -> None:
    state = learner.state()
    if not all(tensor.isfinite().all() for tensor in state.values()):
        raise diverged(learner, run)
    # The first file is complete in itself, so a stop between the two loses nothing.
    run.save(RESUME, learner.steps_done, state)
    run.save(WEIGHTS, learner.steps_done, trained_weights(learner.model))


def diverged(learner: Learner, run: RunFolder) -> CourseError:
    kept = f"The checkpoint of step {run.step():,} is kept. " if run.step() else ""
    return CourseError(
        f"the loss was no longer finite by step {learner.steps_done:,}. {kept}"
        "Try a lower optimiser.learning_rate."
    )


class Meter:
    """Averages the steps between two records of the log."""

    def __init__(self) -> None:
        self.losses: dict[str, list[Tensor]] = defaultdict(list)
        self.started = self.stepped = time.perf_counter()
        self.waited = 0.0

    def data_arrived(self) -> None:
        self.waited += time.perf_counter() - self.stepped

    def add(self, losses: dict[str, Tensor]) -> None:
        for name, loss in losses.items():
            self.losses[name].append(loss)
        self.stepped = time.perf_counter()

    def record(self, learner: Learner) -> Record:
        means = {name: float(torch.stack(losses).mean()) for name, losses in self.losses.items()}
        record: Record = {"step": learner.steps_done, "loss": sum(means.values()), **means}
        if (quantizer := learner.model.grouping.quantizer) is not None:
            record["perplexity"] = float(perplexity(quantizer.usage))
        steps = max(map(len, self.losses.values()))
        return record | {
            "learning_rate": learning_rate(learner.recipe, learner.steps_done - 1),
            "step_seconds": (time.perf_counter() - self.started) / steps,
            "data_seconds": self.waited / steps,
        }
