"""A few scenes, clips or photos as tensors, for the lessons."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from course_lib.data.clips import patch_flow
from course_lib.data.moving_scenes import MovingScenes
from course_lib.data.scenes import SceneKind, Scenes, Split
from course_lib.data.source import Picture
from course_lib.data.views import label_view, square_view

PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")  # public domain or CC0, in scikit-image


class SceneBatch(NamedTuple):
    images: Tensor  # uint8 [batch, 3, size, size]
    instances: Tensor  # [batch, size, size]; 0 is the background
    classes: Tensor


class ClipBatch(NamedTuple):
    frames: Tensor  # uint8 [batch, time, 3, size, size]
    instances: Tensor  # [batch, time, size, size]
    flow: Tensor  # [batch, time, patch, 2]: (down, across) to the next frame, in patches


def scene_batch(kind: SceneKind, count: int, size: int, split: Split = "validation") -> SceneBatch:
    scenes = Scenes(kind, split, count)
    views = [
        (square_view(picture, size), *(label_view(ids, size) for ids in labels))
        for picture, labels in map(scenes.__getitem__, range(count))
    ]
    return SceneBatch(*map(torch.stack, zip(*views, strict=True)))


def clip_batch(
    kind: Literal["moving", "look-alike"], count: int, size: int, side: int = 14
) -> ClipBatch:
    """Validation clips. side: of the grid of patches."""
    scenes = MovingScenes(kind, "validation", count)
    clips = [
        (
            torch.stack([square_view(frame, size) for frame in scenes.frames(video)]),
            torch.stack([label_view(ids, size) for ids in scenes.instances(video)]),
            torch.stack([patch_flow(flow, side) for flow in scenes.flows(video)]),
        )
        for video in range(count)
    ]
    return ClipBatch(*map(torch.stack, zip(*clips, strict=True)))


def sample_photos() -> dict[str, Picture]:
    from skimage import data

    return {name: getattr(data, name)() for name in PHOTOS}


def photo_batch(size: int) -> Tensor:
    """The centre squares of `PHOTOS`: uint8 [4, 3, size, size]."""
    return torch.stack([square_view(photo, size) for photo in sample_photos().values()])
