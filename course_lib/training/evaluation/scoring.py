"""Scores an image or video model, and the two baselines in exactly the same way."""

import math
from collections import defaultdict
from itertools import accumulate, islice

import torch
from torch import Tensor

from course_lib.data.dataset import LabelledImageDataset, LabelledVideoDataset
from course_lib.data.transforms import label_view
from course_lib.errors import CourseError
from course_lib.extras.edges import follow_edges
from course_lib.metrics import contingency_tables
from course_lib.models.image import ImageModel
from course_lib.training.evaluation.baselines import feature_clusters, grid_masks
from course_lib.training.evaluation.scores import MetricAccumulator, SplitMetrics, code_assignments
from course_lib.training.hardware import Hardware
from course_lib.training.inference import BackboneCache, label_maps, segment, segment_frames
from course_lib.training.loader import ENCODING_BATCH, SequentialBatches
from course_lib.training.loading import Model
from course_lib.training.monitor import Monitor
from course_lib.training.recipes.config import EvaluationConfig, ImageRecipe, Recipe
from course_lib.training.sources import plain_frames, plain_views

# Slots and k-means start at random, which moves one video's mBO by ten points or more. So a small
# split is scored from several starts, until its means rest on this many draws.
DRAWS = 32


def true_maps(dataset: LabelledImageDataset, indices: range, size: int) -> tuple[Tensor, Tensor]:
    """Read some images' true instances and classes, each as [batch, size, size]."""
    maps = [[label_view(kind, size) for kind in dataset.labels(index)] for index in indices]
    instances, classes = zip(*maps, strict=True)
    return torch.stack(instances), torch.stack(classes)


def slot_maps(recipe: Recipe, images: Tensor, masks: Tensor, clusters: Tensor) -> dict[str, Tensor]:
    """Turn the model's masks and those of k-means into ids [batch, size, size], and add a grid."""
    size, edges = recipe.evaluation.mask_size, recipe.evaluation.follow_edges
    maps = {
        method: label_maps(follow_edges(soft, images) if edges else soft, size)
        for method, soft in (("model", masks), ("kmeans", clusters))
    }
    return maps | {"grid": grid_masks(masks.shape[1], size).expand(len(masks), -1, -1)}


def score_images(
    model: ImageModel,
    recipe: ImageRecipe,
    dataset: LabelledImageDataset,
    hardware: Hardware,
    monitor: Monitor,
    cache: BackboneCache | None = None,
) -> SplitMetrics:
    """Score every image of a dataset with the model, with k-means and with the grid."""
    size, slots = recipe.evaluation.mask_size, recipe.model.slots.count
    restarts, edges = recipe.evaluation.restarts, recipe.evaluation.follow_edges
    extras = {"image_size": recipe.model.image_size, "restarts": restarts, "follow_edges": edges}
    accumulated = SplitMetrics({"unit": "image", **extras})
    batches = SequentialBatches(plain_views(recipe, dataset))
    distributed = hardware.distributed
    firsts = range(0, len(dataset), ENCODING_BATCH)
    with monitor.progress("Scoring", 0, len(dataset), "image") as advance:
        for first in firsts[distributed.rank :: distributed.world_size]:
            segmented = segment(model, batches[first]["images"], hardware, first, cache, restarts)
            indices = range(first, first + len(segmented.images))
            instances, classes = true_maps(dataset, indices, size)
            masks = segmented.masks(recipe.evaluation.masks)
            clusters = feature_clusters(segmented.features, slots, first, restarts)
            for method, predicted in slot_maps(recipe, segmented.images, masks, clusters).items():
                tables = list(contingency_tables(predicted, instances))
                accumulator = accumulated.methods[method]
                accumulator.add(tables)
                if not dataset.class_names:
                    continue
                pairs = zip(contingency_tables(predicted, classes), tables, strict=True)
                by_class = (class_table for class_table, table in pairs if len(table) > 1)
                accumulator.add(by_class, {"mbo": "mbo_class"})
                if method == "model" and segmented.codes is not None:
                    samples = zip(indices, tables, instances, classes, segmented.codes, strict=True)
                    for sample in samples:
                        accumulated.code_assignments.extend(code_assignments(*sample))
            accumulated.samples += len(indices)
            advance(min(distributed.world_size * ENCODING_BATCH, len(dataset) - first))
    return accumulated.pooled(distributed)


def add_video(accumulator: MetricAccumulator, predicted: Tensor, true: Tensor) -> None:
    """Score one video as a whole, and frame by frame. Both label maps are [time, size, size].

    Scored as a whole, a slot loses points for changing its object.
    """
    accumulator.add(contingency_tables(predicted[None], true[None]))
    frames = MetricAccumulator()
    frames.add(contingency_tables(predicted, true), {"fg_ari": "frame_fg_ari", "mbo": "frame_mbo"})
    for name, mean in frames.means().items():
        accumulator.scores[name].append(mean)


def video_maps(
    model: Model,
    recipe: Recipe,
    frames: list[Tensor],
    hardware: Hardware,
    seed: int,
    cache: BackboneCache,
) -> dict[str, Tensor]:
    """Segment one video with the model and both baselines, to slot ids [time, size, size]."""
    kept, step = defaultdict(list), recipe.evaluation.frame_step
    for part in segment_frames(model, frames, hardware, seed, cache, frame_step=step):
        kept["masks"].append(part.masks(recipe.evaluation.masks))
        kept["features"].append(part.features)
    masks, features = torch.cat(kept["masks"]), torch.cat(kept["features"])
    clusters = feature_clusters(features.flatten(0, 1)[None], recipe.model.slots.count, seed)[0]
    clusters = clusters.unflatten(1, features.shape[:2]).transpose(0, 1)
    return slot_maps(recipe, torch.stack(frames), masks, clusters)


def score_videos(
    model: Model,
    recipe: Recipe,
    dataset: LabelledVideoDataset,
    hardware: Hardware,
    monitor: Monitor,
    chunk_frames: int | None = None,
    cache: BackboneCache | None = None,
    draws: int | None = None,
) -> SplitMetrics:
    """Score every video of a dataset with the model, with k-means and with the grid.

    chunk_frames: score each chunk as a video of its own, and drop what is left over.
    draws: the fewest random starts, over all videos, that the means rest on.
    """
    if chunk_frames and chunk_frames > max(dataset.lengths):
        raise CourseError(
            f"no video of {dataset.name} has {chunk_frames} frames to make a chunk of"
        )
    size = recipe.evaluation.mask_size
    unit = f"{chunk_frames}-frame chunk" if chunk_frames else "whole video"
    firsts = [0, *accumulate(length // (chunk_frames or length) for length in dataset.lengths)]
    starts, distributed = math.ceil((draws or DRAWS) / firsts[-1]), hardware.distributed
    accumulated = SplitMetrics({"unit": unit, "starts": starts})
    accumulated.protocol |= {"videos": len(dataset)} if chunk_frames else {}
    usual = EvaluationConfig()
    for key in ("image_size", "follow_edges", "frame_step"):
        if (value := getattr(recipe.evaluation, key)) != getattr(usual, key):
            accumulated.protocol[key] = value
    with monitor.progress("Scoring", 0, len(dataset), "video") as advance:
        for video in range(len(dataset))[distributed.rank :: distributed.world_size]:
            frames, labels = plain_frames(recipe, dataset, video), dataset.instances(video)
            count = chunk_frames or dataset.lengths[video]
            for sample in range(firsts[video], firsts[video + 1]):
                true = torch.stack([label_view(ids, size) for ids in islice(labels, count)])
                shown, encoded = list(islice(frames, count)), {} if cache is None else cache
                for seed in range(starts * sample, starts * (sample + 1)):
                    maps = video_maps(model, recipe, shown, hardware, seed, encoded)
                    for method, predicted in maps.items():
                        add_video(accumulated.methods[method], predicted, true)
                accumulated.samples += 1
            advance(min(distributed.world_size, len(dataset) - video))
    return accumulated.pooled(distributed)
