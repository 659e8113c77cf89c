"""Slots and k-means both settle where their start leads them. Of several starts, keep the best."""

import torch
from torch import Tensor

from course_lib.models.slot_model import SlotModel


def spread(masks: Tensor, points: Tensor) -> Tensor:
    """How far points [batch, patch, width] lie from the means of their masks."""
    with torch.autocast(points.device.type, enabled=False):
        means = masks @ points / masks.sum(dim=2, keepdim=True).clamp(min=1e-6)
        return (masks.mT @ means - points).square().mean(dim=(1, 2))


def tightest(candidates: Tensor, masks: list[Tensor], points: Tensor) -> Tensor:
    """Of [candidate, batch, ...], for each sample the one whose masks have the least spread."""
    best = torch.stack([spread(each, points) for each in masks]).argmin(dim=0)
    return candidates[best, torch.arange(len(best), device=best.device)]


def best_start(model: SlotModel, target: Tensor, starts: Tensor) -> Tensor:
    """starts: [candidate, batch or 1, slot, width]. Returns [batch, slot, width]."""
    starts = starts.expand(-1, len(target), -1, -1)
    if len(starts) == 1:
        return starts[0]
    inputs = model.encoder(target)
    return tightest(starts, [model.grouping(inputs, s).final.attention for s in starts], target)
