"""VideoSAUR's temporal similarity loss: predict where each patch's likes are, k frames on."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.nn.positions import coordinates


def affinities(keys: Tensor, offset: int = 1, centre: bool = False) -> Tensor:
    """Equation 2: [..., time, patch, width] to cosines [..., time - offset, patch, later patch].

    `centre` first takes away each frame's mean, which makes all of its patches look alike.
    """
    if not 0 < offset < keys.shape[-3]:
        raise ValueError(f"{keys.shape[-3]} frames have no pair that is {offset} apart")
    if centre:
        keys = keys - keys.mean(dim=-2, keepdim=True)
    frames = functional.normalize(keys, dim=-1).unbind(dim=-3)
    # A low temperature would magnify the rounding of bf16.
    with torch.autocast(keys.device.type, enabled=False):
        pairs = zip(frames, frames[offset:], strict=False)
        return torch.stack([now @ later.mT for now, later in pairs], dim=-3)


def transition_probabilities(cosines: Tensor, temperature: float) -> Tensor:
    """Equation 3. Negative cosines get nothing, and a row with no others is uniform."""
    limits = torch.finfo(cosines.dtype)
    # The lowest finite number, because with -inf such a row would be 0 / 0.
    return functional.threshold(cosines / temperature, -limits.tiny, limits.min).softmax(dim=-1)


def similarity_loss(logits: Tensor, probabilities: Tensor) -> Tensor:
    """Equation 4, as a mean over all but the last axis."""
    return -(probabilities * logits.log_softmax(dim=-1, dtype=probabilities.dtype)).sum(-1).mean()


class Moves(nn.Module):
    """A variant for small decoders: name a later patch by its offset, not by its place.

    The classes are the offsets of up to `radius` rows and columns, in row order, and a last one
    for all that lie further. An object that moves as one then has one target in all its patches.
    """

    classes: Tensor  # [patch, later patch]

    def __init__(self, side: int, radius: int) -> None:
        super().__init__()
        self.count = (2 * radius + 1) ** 2 + 1
        places = (coordinates(side) * (side - 1)).round().long()
        offsets = places - places[:, None]
        down, across = (offsets + radius).unbind(dim=-1)
        near = offsets.abs().amax(dim=-1) <= radius
        classes = torch.where(near, down * (2 * radius + 1) + across, self.count - 1)
        self.register_buffer("classes", classes, persistent=False)

    def pool(self, probabilities: Tensor) -> Tensor:
        """[..., patch, later patch] to [..., patch, class]."""
        pooled = probabilities.new_zeros(*probabilities.shape[:-1], self.count)
        return pooled.scatter_add_(-1, self.classes.expand_as(probabilities), probabilities)

    def spread(self, probabilities: Tensor) -> Tensor:
        """Back again: a class's patches share it evenly, and offsets past the border drop out."""
        shares = probabilities / self.pool(torch.ones_like(self.classes)).clamp(min=1)
        spread = shares.gather(-1, self.classes.expand(*shares.shape[:-1], -1))
        return spread / spread.sum(dim=-1, keepdim=True)
