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
from course_lib.training.edges import follow_edges
from course_lib.training.hardware import Hardware
from course_lib.training.inference import Known, label_maps, segment
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import ImageRecipe
from course_lib.training.scores import Tallies
from course_lib.training.sources import plain_views


def true_maps(source: LabelledSource, indices: range, size: int) -> tuple[Tensor, Tensor]:
    """Instances and classes, each [batch, size, size]."""
    maps = [[label_view(kind, size) for kind in source.labels(index)] for index in indices]
    instances, classes = zip(*maps, strict=True)
    return torch.stack(instances), torch.stack(classes)


def score_images(
    model: ImageModel,
    recipe: ImageRecipe,
    source: LabelledSource,
    hardware: Hardware,
    monitor: Monitor,
    known: Known | None = None,
) -> Tallies:
    size, slots = recipe.evaluation.mask_size, recipe.model.slots.count
    restarts, edges = recipe.evaluation.restarts, recipe.evaluation.follow_edges
    extras = {"image_size": recipe.model.image_size, "restarts": restarts, "follow_edges": edges}
    tallies = Tallies({"unit": "image", **extras})
    batches = InOrder(plain_views(recipe, source))
    team = hardware.team
    with monitor.progress("Scoring", 0, len(source), "image") as advance:
        for first in range(0, len(source), ENCODING_BATCH)[team.rank :: team.size]:
            segmented = segment(model, batches[first]["images"], hardware, first, known, restarts)
            indices = range(first, first + len(segmented.images))
            instances, classes = true_maps(source, indices, size)
            soft = {
                "model": segmented.masks(recipe.evaluation.masks),
                "kmeans": feature_clusters(segmented.features, slots, first, restarts),
            }
            maps = {
                method: label_maps(follow_edges(masks, segmented.images) if edges else masks, size)
                for method, masks in soft.items()
            }
            maps["grid"] = grid_masks(slots, size).expand_as(instances)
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
