"""Slots that start from regions of the picture, which are found by merging similar patches.

From random slots, slot attention makes parts of about equal size, as k-means does: it cuts up a
lawn, and overlooks the ball on it. Merging asks only how unlike two regions are, whatever their
sizes.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.extras.features import Smoothing
from course_lib.extras.restarts import spread
from course_lib.nn.positions import coordinates
from course_lib.nn.slot_attention import SlotAttention

STALE = 3  # how many times as much of the keys' variance old slots may leave as new ones
USELESS = 0.1  # in a busy frame, old slots must explain this share of what new ones do
GOOD_FIT = 0.05  # a smaller share counts as this, or flat colours would renew slots all the time


def merge(distances: Tensor, count: int) -> Tensor:
    """Join the two closest regions until `count` are left, to one-hot [batch, region, patch].

    distances: [batch, patch, patch]. That of two regions is the mean over their pairs of patches,
    which is called average linkage. With fewer patches than regions, the last regions are empty.
    """
    from scipy.cluster.hierarchy import linkage  # slow to import, and the papers' models need none

    patches = distances.shape[1]
    pairs, regions = np.triu_indices(patches, 1), []
    for table in distances.detach().float().nan_to_num().clamp(min=0).cpu().numpy():
        # Row i of a linkage joins two earlier regions into the one numbered `patches + i`.
        joins = linkage(table[pairs], "average")[:, :2].astype(int) if count < patches else []
        roots = np.arange(2 * patches)
        for step in reversed(range(patches - count)):
            roots[joins[step]] = roots[patches + step]
        regions.append(np.unique(roots[:patches], return_inverse=True)[1])
    ids = torch.from_numpy(np.stack(regions)).to(distances.device)
    return functional.one_hot(ids, count).mT.float()


def cosines(points: Tensor) -> Tensor:
    """Compare all pairs of [batch, patch, width] in full precision, since merging ranks them."""
    with torch.autocast(points.device.type, enabled=False):
        unit = functional.normalize(points.float(), dim=-1)
        return unit @ unit.mT


class MergedSlots(nn.Module):
    """Initial slots that depend on the picture.

    A call gives slots of width 0, which say only how many there are. The grouping then has them
    filled, while slots that come from an earlier frame stay as they are.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self.register_buffer("empty", torch.empty(0), persistent=False)

    def forward(self, batch: int, count: int | None = None) -> Tensor:
        """[batch, slot, 0]"""
        return self.get_buffer("empty").view(batch, count or self.count, 0)


class Merging(nn.Module):
    """Finds regions in slot attention's keys, and teaches the keys what regions are like."""

    gaps: Tensor

    def __init__(self, side: int, smoothing: float, teaching: float, nearness: float) -> None:
        super().__init__()
        self.smoothing, self.teaching = Smoothing(smoothing), teaching
        gaps = nearness * torch.cdist(coordinates(side), coordinates(side))
        self.register_buffer("gaps", gaps, persistent=False)

    def fill(self, slots: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Make each of the `MergedSlots` the mean of one region's values."""
        if slots.shape[-1]:
            return slots
        regions = merge(1 - cosines(self.smoothing(keys.detach())), slots.shape[1])
        return ((regions / regions.sum(dim=2, keepdim=True).clamp(min=1)) @ values).float()

    def renewed(self, slots: Tensor, inputs: Tensor, attention: SlotAttention) -> Tensor:
        """Empty a video's slots if they fit a frame far worse than new ones would.

        Otherwise a black first frame, or a scene before a cut, would decide all later masks.
        """
        if self.training or not slots.shape[-1]:
            return slots
        (keys, values), empty = attention.project(inputs), slots[..., :0]

        def unexplained(start: Tensor) -> Tensor:
            # Soft masks, because the winners among slots that are nearly alike are an accident.
            masks = attention.step(keys, values, start).attention
            share = spread(masks, keys.float()) / keys.float().var(dim=1).mean(dim=1)
            return share.clamp(min=GOOD_FIT)

        old, new = unexplained(slots), unexplained(self.fill(empty, keys, values))
        stale = (old > STALE * new) | (1 - old < USELESS * (1 - new))
        return empty if stale.all() else slots

    def loss(self, target: Tensor, keys: Tensor, attention: Tensor) -> Tensor:
        """Ask the keys and the attention which pairs of patches lie in one region of the target.

        Those regions come from frozen features and places, so they need no labels and can't
        collapse. Pairs have no order of slots, so nothing has to be matched.
        """
        regions = merge(1 - cosines(target) + self.gaps, attention.shape[1])
        together = regions.mT @ regions
        of_keys = functional.mse_loss(cosines(keys), together)
        return self.teaching * (of_keys + functional.mse_loss(attention.mT @ attention, together))


def remember(before: Tensor, now: Tensor, memory: float) -> Tensor:
    """Mix the slots that a frame started from into those that the next will start from.

    A slot then outlasts a few frames in which its object is blurred or hidden.
    """
    return now.lerp(before, memory) if memory and before.shape == now.shape else now
