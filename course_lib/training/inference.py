"""Runs a model on images or a video, and turns its soft masks into label maps."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.models.config import ViT
from course_lib.models.grouping import Grouped
from course_lib.models.image import ImageModel
from course_lib.models.video import VideoModel
from course_lib.training.encoding import encode
from course_lib.training.hardware import Hardware
from course_lib.training.recipe import Masks
from course_lib.training.restarts import best_start

STREAM_FRAMES = 16

# A backbone's outputs so far. Pass one such dict to several calls, and no batch is encoded twice.
Known = dict[str, tuple[Tensor, ...]]


class Segmented(NamedTuple):
    """On the CPU. Each kind of mask is soft: [batch, slot, patch], summing to 1 over slots."""

    images: Tensor  # uint8 [batch, 3, size, size]
    features: Tensor  # [batch, patch, width], from the backbone
    decoder: Tensor
    slot_attention: Tensor  # of the last pass
    bottom_up: Tensor | None  # slot attention before modulation, in a top-down model
    codes: Tensor | None  # [batch, slot]

    def first(self, count: int) -> "Segmented":
        parts: list[Any] = [None if part is None else part[:count] for part in self]
        return Segmented(*parts)

    def masks(self, kind: Masks) -> Tensor:
        return self.decoder if kind == "decoder" else self.slot_attention


@contextmanager
def inferring(model: nn.Module, hardware: Hardware, seed: int = 0) -> Iterator[None]:
    """The seed decides where Gaussian slots start."""
    was_training = model.training
    model.eval()
    try:
        with torch.no_grad(), hardware.seeded(seed), hardware.autocast():
            yield
    finally:
        model.train(was_training)


def backbone_outputs(
    model: ImageModel | VideoModel, images: Tensor, hardware: Hardware, known: Known | None = None
) -> tuple[Tensor, ...]:
    """The backbone's features in float32, and for a video model its keys too."""
    encoder, video = model.config.encoder, isinstance(model, VideoModel)
    if known is not None and isinstance(encoder, ViT):
        pixels = hashlib.sha256(images.cpu().contiguous().numpy().data).hexdigest()
        backbone = f"{encoder.name} {encoder.pretrained} {encoder.keys} {video}"
        key = f"{backbone} {hardware} {images.shape} {pixels}"
        if key not in known:
            known[key] = encode(model.backbone, images, hardware, video)
        return known[key]
    return encode(model.backbone, images, hardware, video)


def collect(images: Tensor, features: Tensor, masks: Tensor, groups: list[Grouped]) -> Segmented:
    final = torch.cat([group.final.attention for group in groups])
    first = [group.bottom_up.attention for group in groups if group.bottom_up is not group.final]
    codes = [group.quantized.indices for group in groups if group.quantized is not None]
    optional = (torch.cat(parts).cpu() if parts else None for parts in (first, codes))
    return Segmented(images.cpu(), features.cpu(), masks.cpu(), final.cpu(), *optional)


def segment(
    model: ImageModel | VideoModel,
    images: Tensor,
    hardware: Hardware,
    seed: int = 0,
    known: Known | None = None,
    restarts: int = 1,
) -> Segmented:
    """images: uint8 [batch, 3, size, size]. To a video model, they are the frames of one video."""
    if isinstance(model, VideoModel):
        chunks = zip(*segment_video(model, images, hardware, seed, known), strict=True)
        joined: list[Any] = [None if parts[0] is None else torch.cat(parts) for parts in chunks]
        return Segmented(*joined)
    (features,) = backbone_outputs(model, images, hardware, known)
    with inferring(model, hardware, seed):
        starts = torch.stack([model.initial_slots(len(images)) for _ in range(restarts)])
        start, agreed = best_start(model, features, starts)
        grouped, decoded, _ = model(features, start)
    segmented = collect(images, features, decoded.masks, [grouped])
    return segmented if agreed is None else segmented._replace(slot_attention=agreed.cpu())


def segment_video(
    model: VideoModel,
    frames: Iterable[Tensor],
    hardware: Hardware,
    seed: int = 0,
    known: Known | None = None,
) -> Iterator[Segmented]:
    """Reads uint8 [3, size, size] frames as it goes, and yields a few at a time as one batch.

    Only one frame's state passes between batches, so a longer video needs no more memory.
    """
    remaining, memory = iter(frames), None
    while chunk := list(islice(remaining, STREAM_FRAMES)):
        images = torch.stack(chunk)
        features, keys = backbone_outputs(model, images, hardware, known)
        with inferring(model, hardware, seed):
            tracked = model.track(model.target(features)[None], keys[None], memory)
        memory = tracked.memory
        yield collect(images, features, tracked.masks[0], tracked.frames)


def label_maps(masks: Tensor, size: int) -> Tensor:
    """[batch, slot, patch] to slot ids [batch, size, size]: upsampled first, and then decided."""
    side = math.isqrt(masks.shape[-1])
    # With the slots innermost in memory, both steps are several times faster.
    grids = masks.unflatten(-1, (side, side)).contiguous(memory_format=torch.channels_last)
    upsampled = (functional.interpolate(grid, size, mode="bilinear") for grid in grids.split(1))
    return torch.cat([grid.max(dim=1).indices for grid in upsampled])
