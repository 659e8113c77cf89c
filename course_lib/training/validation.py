"""Scores a model on a few validation samples while it trains, and keeps its best weights."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from course_lib.data.dataset import LabelledImageDataset, LabelledVideoDataset, Picture
from course_lib.data.files import opened_json
from course_lib.files import atomic_write
from course_lib.models.image import ImageModel
from course_lib.training.distributed import Distributed
from course_lib.training.evaluation.scores import SplitMetrics
from course_lib.training.evaluation.scoring import score_images, score_videos
from course_lib.training.fine_tuning import copy_run
from course_lib.training.hardware import Hardware
from course_lib.training.inference import BackboneCache
from course_lib.training.loading import Model, load_weights, trained_weights
from course_lib.training.monitor import VALIDATION, Monitor, Record
from course_lib.training.recipes.config import ImageRecipe, Recipe
from course_lib.training.run_folder import BEST, RunFolder
from course_lib.training.trained_on import subset_of, without_trained_on

VALIDATED_STEPS = 1000  # a shorter run would spend much of its time on this
VALIDATIONS = 10  # in a run
FEWEST_IMAGES, MOST_IMAGES = 64, 512
SAMPLES_PER_IMAGE = 2000  # of training, for each validation image or frame
FRAMES = 8  # from the start of each video
BEST_RECORD = "validation.json"


def spread(length: int, count: int) -> list[int]:
    """Choose at most `count` indices, evenly spaced, since a dataset may be sorted by its kinds."""
    return [index * length // min(count, length) for index in range(min(count, length))]


class VideoStarts(LabelledVideoDataset):
    """The first frames of some of a dataset's videos."""

    def __init__(self, whole: LabelledVideoDataset, count: int) -> None:
        self.whole, self.videos = whole, spread(len(whole), count)
        self.protocol = whole.protocol
        self.lengths = [min(whole.lengths[video], FRAMES) for video in self.videos]

    def frames(self, video: int, start: int = 0) -> Iterator[Picture]:
        return islice(self.whole.frames(self.videos[video]), start, FRAMES)

    def instances(self, video: int) -> Iterator[NDArray[np.int32]]:
        return islice(self.whole.instances(self.videos[video]), FRAMES)


class Validator:
    """Scores the same samples ten times in a run, in the main process alone."""

    def __init__(
        self,
        run: RunFolder,
        model: Model,
        recipe: Recipe,
        dataset: LabelledImageDataset | LabelledVideoDataset | None,
        hardware: Hardware,
    ) -> None:
        self.run, self.model, self.recipe, self.whole = run, model, recipe, dataset
        self.best = RunFolder(run.path / BEST)
        self.hardware = replace(hardware, distributed=Distributed())
        # A GPU encodes quickly, and has no memory to spare.
        self.cache: BackboneCache | None = {} if hardware.device.type == "cpu" else None

    @cached_property
    def dataset(self) -> LabelledImageDataset | LabelledVideoDataset:
        """The samples to score: more of them for a longer run, and none that it trains on."""
        assert self.whole is not None
        wanted = self.recipe.steps * self.recipe.optimiser.batch_size // SAMPLES_PER_IMAGE
        count = min(max(wanted, FEWEST_IMAGES), MOST_IMAGES)
        if isinstance(self.whole, LabelledVideoDataset):
            return VideoStarts(without_trained_on(self.whole, self.run, True), count // FRAMES)
        few = subset_of(self.whole, spread(len(self.whole), count))
        return without_trained_on(few, self.run, True)

    def is_due(self, before: int, step: int) -> bool:
        """Whether a tenth of the run has ended after the step `before`, and by `step`.

        Scores on the training data would be no validation, so without other data it never is.
        """
        if self.whole is None or (steps := self.recipe.steps) < VALIDATED_STEPS:
            return False
        has_ended = step * VALIDATIONS // steps > before * VALIDATIONS // steps
        return has_ended and not self.dataset.protocol.get("includes_training_data")

    def measure(self) -> SplitMetrics:
        """Score the model as it is, without any of the recipe's work after training."""
        asked, given = self.recipe.evaluation, (self.hardware, Monitor())
        plain: Any = type(asked)(asked.masks, asked.mask_size)
        recipe = replace(self.recipe, evaluation=plain)
        if isinstance(self.dataset, LabelledVideoDataset):
            return score_videos(self.model, recipe, self.dataset, *given, None, self.cache, draws=1)
        assert isinstance(self.model, ImageModel) and isinstance(recipe, ImageRecipe)
        return score_images(self.model, recipe, self.dataset, *given, self.cache)

    def validate(self, step: int) -> Record:
        """Return the scores for the metrics log, and keep the weights if they are the best yet."""
        means = {method: each.means() for method, each in self.measure().methods.items()}
        if not means["model"]:  # no sample has an object
            return {}
        if total(means["model"]) > self.best_total():
            copy_run(self.run, self.best, step, trained_weights(self.model))
            self.record_best(means["model"])
        return {
            f"{VALIDATION}{metric}/{method}": scores[metric]
            for method, scores in means.items()
            for metric in ("fg_ari", "mbo")
        }

    def record_best(self, scores: dict[str, float]) -> None:
        """Note what the best weights scored, and on how many samples."""
        record = json.dumps(scores | {"samples": len(self.dataset)}, indent=2)
        atomic_write(self.best.path / BEST_RECORD, record.encode())

    def best_total(self) -> float:
        """Give the best weights' score. A run that got more steps may score them on new samples."""
        if not (self.best.path / BEST_RECORD).exists():
            return -np.inf
        with opened_json(self.best.path / BEST_RECORD, "a file of scores") as scores:
            if scores.get("samples") == len(self.dataset):
                return total(scores)
        present = {name: x.clone() for name, x in trained_weights(self.model).items()}
        try:
            load_weights(self.model, self.best.weights(), self.best.path)
            self.record_best(scores := self.measure().methods["model"].means())
        finally:
            load_weights(self.model, present, self.run.path)
        return total(scores)


def total(scores: dict[str, float]) -> float:
    """Add the two scores by which the best weights are chosen."""
    return float(scores["fg_ari"] + scores["mbo"])
