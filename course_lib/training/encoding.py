"""Runs a frozen backbone on any number of images."""

import math

import torch
from torch import Tensor

from course_lib.nn.backbone import FrozenViT, Pixels
from course_lib.training.hardware import Hardware

# Encoded at once. The activations of many more fall out of a CPU's caches, or fill a small GPU.
CPU_PATCHES, GPU_PATCHES = 16 * 196, 512 * 196


def encode(
    backbone: FrozenViT | Pixels, images: Tensor, hardware: Hardware, keys: bool = False
) -> tuple[Tensor, ...]:
    """uint8 [..., 3, size, size] to float32 features [..., patch, width], and perhaps keys."""
    flat = images.to(hardware.device).flatten(end_dim=-4)
    count = math.ceil((CPU_PATCHES if flat.is_cpu else GPU_PATCHES) / backbone.side**2)
    with hardware.autocast():
        outputs = [
            backbone.features_and_keys(chunk)
            if keys and isinstance(backbone, FrozenViT)
            else (backbone(chunk),)
            for chunk in flat.split(count)
        ]
    joined = (torch.cat(parts).float() for parts in zip(*outputs, strict=True))
    return tuple(part.unflatten(0, images.shape[:-3]) for part in joined)
