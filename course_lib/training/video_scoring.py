"""Scores a video model, and the two baselines in exactly the same way."""

import math
from collections import defaultdict
from itertools import accumulate, islice

import torch
from torch import Tensor

from course_lib.data.video_source import LabelledVideos
from course_lib.data.views import label_view
from course_lib.errors import CourseError
from course_lib.metrics import contingency_tables
from course_lib.models.video import VideoModel
from course_lib.training.baselines import feature_clusters, grid_masks
from course_lib.training.hardware import Hardware
from course_lib.training.inference import Known, label_maps, segment_video
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Recipe
from course_lib.training.scores import Tallies, Tally
from course_lib.training.sources import plain_frames

# Slots and k-means start at random, which moves one video's mBO by ten points or more. So a small
# split is scored from several starts, until its means rest on this many draws.
DRAWS = 32


def add_video(tally: Tally, predicted: Tensor, true: Tensor) -> None:
    """Both [time, size, size]. As one sample, a slot is punished for changing its object."""
    tally.add(contingency_tables(predicted[None], true[None]))
    frames = Tally()
    frames.add(contingency_tables(predicted, true), {"fg_ari": "frame_fg_ari", "mbo": "frame_mbo"})
    for name, mean in frames.means().items():
        tally.scores[name].append(mean)


def video_maps(
    model: VideoModel,
    recipe: Recipe,
    frames: list[Tensor],
    hardware: Hardware,
    seed: int,
    known: Known,
) -> dict[str, Tensor]:
    """Each method's slot ids, [time, size, size]."""
    size, slots = recipe.evaluation.mask_size, recipe.model.slots.count
    kept = defaultdict(list)
    for part in segment_video(model, frames, hardware, seed, known):
        kept["masks"].append(part.masks(recipe.evaluation.masks))
        kept["features"].append(part.features)
    masks, features = torch.cat(kept["masks"]), torch.cat(kept["features"])
    clusters = feature_clusters(features.flatten(0, 1)[None], slots, seed)[0]
    return {
        "model": label_maps(masks, size),
        "grid": grid_masks(slots, size).expand(len(masks), -1, -1),
        "kmeans": label_maps(clusters.unflatten(1, features.shape[:2]).transpose(0, 1), size),
    }


def score_videos(
    model: VideoModel,
    recipe: Recipe,
    source: LabelledVideos,
    hardware: Hardware,
    monitor: Monitor,
    chunk_frames: int | None = None,
    known: Known | None = None,
    draws: int | None = None,
) -> Tallies:
    """With `chunk_frames`, each chunk is a video of its own, and what is left over is dropped."""
    if chunk_frames and chunk_frames > max(source.lengths):
        raise CourseError(f"no video of {source.name} has {chunk_frames} frames to make a chunk of")
    size = recipe.evaluation.mask_size
    unit = f"{chunk_frames}-frame chunk" if chunk_frames else "whole video"
    firsts = [0, *accumulate(length // (chunk_frames or length) for length in source.lengths)]
    starts, team = math.ceil((draws or DRAWS) / firsts[-1]), hardware.team
    tallies = Tallies({"unit": unit, "starts": starts})
    with monitor.progress("Scoring", 0, len(source), "video") as advance:
        for video in range(len(source))[team.rank :: team.size]:
            frames, labels = plain_frames(recipe, source, video), source.instances(video)
            count = chunk_frames or source.lengths[video]
            for sample in range(firsts[video], firsts[video + 1]):
                true = torch.stack([label_view(ids, size) for ids in islice(labels, count)])
                shown, encoded = list(islice(frames, count)), {} if known is None else known
                for seed in range(starts * sample, starts * (sample + 1)):
                    maps = video_maps(model, recipe, shown, hardware, seed, encoded)
                    for method, predicted in maps.items():
                        add_video(tallies.methods[method], predicted, true)
                tallies.samples += 1
            advance(min(team.size, len(source) - video))
    return tallies.pooled(team)
