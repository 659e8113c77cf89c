"""Runs a model on images, and turns its soft masks into label maps."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from course_lib.models.image import ImageModel
from course_lib.training.hardware import Hardware
from course_lib.training.recipe import Masks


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


@torch.no_grad()
def segment(model: ImageModel, images: Tensor, hardware: Hardware, seed: int = 0) -> Segmented:
    """images: uint8 [batch, 3, size, size]. The seed decides where Gaussian slots start."""
    was_training = model.training
    model.eval()
    with hardware.seeded(seed), hardware.autocast():
        features = model.backbone(images.to(hardware.device)).float()
        grouped, decoded, _ = model(features)
    model.train(was_training)
    return Segmented(
        images.cpu(),
        features.cpu(),
        decoded.masks.cpu(),
        grouped.final.attention.cpu(),
        None if grouped.bottom_up is grouped.final else grouped.bottom_up.attention.cpu(),
        None if grouped.quantized is None else grouped.quantized.indices.cpu(),
    )


def label_maps(masks: Tensor, size: int) -> Tensor:
    """[batch, slot, patch] to slot ids [batch, size, size]: upsampled first, and then decided."""
    side = math.isqrt(masks.shape[-1])
    # With the slots innermost in memory, both steps are several times faster.
    grids = masks.unflatten(-1, (side, side)).contiguous(memory_format=torch.channels_last)
    upsampled = (functional.interpolate(grid, size, mode="bilinear") for grid in grids.split(1))
    return torch.cat([grid.max(dim=1).indices for grid in upsampled])
