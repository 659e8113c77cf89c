"""Scores an image model, and the two baselines in exactly the same way."""

import torch
from torch import Tensor

from course_lib.data.source import LabelledSource
from course_lib.data.views import label_view
from course_lib.metrics import contingency_tables
from course_lib.models.image import ImageModel
from course_lib.training.baselines import feature_clusters, grid_masks
from course_lib.training.batches import ENCODING_BATCH, InOrder
from course_lib.training.code_classes import sightings
from course_lib.training.hardware import Hardware
from course_lib.training.inference import Known, label_maps, segment
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Recipe
from course_lib.training.scores import Tallies
from course_lib.training.sources import plain_views


def true_maps(source: LabelledSource, indices: range, size: int) -> tuple[Tensor, Tensor]:
    """Instances and classes, each [batch, size, size]."""
    maps = [[label_view(kind, size) for kind in source.labels(index)] for index in indices]
    instances, classes = zip(*maps, strict=True)
    return torch.stack(instances), torch.stack(classes)


def score_images(
    model: ImageModel,
    recipe: Recipe,
    source: LabelledSource,
    hardware: Hardware,
    monitor: Monitor,
    known: Known | None = None,
) -> Tallies:
    size, slots = recipe.evaluation.mask_size, recipe.model.slots.count
    tallies = Tallies({"unit": "image"})
    batches = InOrder(plain_views(recipe, source))
    team = hardware.team
    with monitor.progress("Scoring", 0, len(source), "image") as advance:
        for first in range(0, len(source), ENCODING_BATCH)[team.rank :: team.size]:
            segmented = segment(model, batches[first]["images"], hardware, first, known)
            indices = range(first, first + len(segmented.images))
            instances, classes = true_maps(source, indices, size)
            maps = {
                "model": label_maps(segmented.masks(recipe.evaluation.masks), size),
                "grid": grid_masks(slots, size).expand_as(instances),
                "kmeans": label_maps(feature_clusters(segmented.features, slots, first), size),
            }
            for method, predicted in maps.items():
                tables = list(contingency_tables(predicted, instances))
                tally = tallies.methods[method]
                tally.add(tables)
                if not source.class_names:
                    continue
                pairs = zip(contingency_tables(predicted, classes), tables, strict=True)
                tally.add((by_class for by_class, t in pairs if len(t) > 1), {"mbo": "mbo_class"})
                if method == "model" and segmented.codes is not None:
                    for one in zip(
                        indices, tables, instances, classes, segmented.codes, strict=True
                    ):
                        tallies.sightings.extend(sightings(*one))
            tallies.samples += len(indices)
            advance(min(team.size * ENCODING_BATCH, len(source) - first))
    return tallies.pooled(team)
