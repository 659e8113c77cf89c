"""Slots and k-means both settle where their start leads them. So try several starts."""

import math

import numpy as np
import torch
from torch import Tensor

from course_lib.models.slot_model import SlotModel


def spread(masks: Tensor, points: Tensor) -> Tensor:
    """How far points [batch, patch, width] lie from the means of their masks."""
    with torch.autocast(points.device.type, enabled=False):
        means = masks @ points / masks.sum(dim=2, keepdim=True).clamp(min=1e-6)
        return (masks.mT @ means - points).square().mean(dim=(1, 2))


def consensus(tries: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """tries: masks [try, batch, slot, patch]. Returns each sample's tightest try, and the mean of
    its tightest quarter, whose slots are matched to those of that one.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and one start needs none

    ranks = torch.stack([spread(masks, points) for masks in tries]).argsort(dim=0)
    kept = tries[ranks[: math.ceil(len(tries) / 4)], torch.arange(len(points))]
    overlaps = (kept[0] @ kept.mT).detach().flatten(0, 1).float().cpu().numpy()
    orders = np.stack([linear_sum_assignment(each, maximize=True)[1] for each in overlaps])
    order = torch.from_numpy(orders).to(kept.device).view(*kept.shape[:3], 1)
    return ranks[0], kept.take_along_dim(order, dim=2).mean(dim=0)


def best_start(model: SlotModel, features: Tensor, starts: Tensor) -> tuple[Tensor, Tensor | None]:
    """starts: [try, batch or 1, slot, width]. Returns each sample's best, [batch, slot, width];
    and if there were several, the consensus of slot attention's masks.
    """
    starts = starts.expand(-1, len(features), -1, -1)
    if len(starts) == 1:
        return starts[0], None
    inputs = model.encoder(target := model.target(features))
    tries = torch.stack([model.grouping(inputs, start).final.attention for start in starts])
    best, agreed = consensus(tries, target)
    return starts[best, torch.arange(len(target))], agreed
