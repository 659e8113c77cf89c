"""Saves most of a video's encoding, because neighbouring frames have nearly the same features."""

from collections.abc import Callable

import torch
from torch import Tensor


def encode_every(
    step: int, frames: Tensor, encode: Callable[[Tensor], tuple[Tensor, ...]]
) -> tuple[Tensor, ...]:
    """Encode every `step`-th frame and the last one, and interpolate those between them."""
    if step == 1 or len(frames) <= 2:
        return encode(frames)
    times = torch.arange(len(frames))
    chosen = torch.cat([times[:-1:step], times[-1:]])
    before = (times // step).clamp(max=len(chosen) - 2)
    shares = ((times - chosen[before]) / chosen.diff()[before])[:, None, None]
    return tuple(x[before].lerp(x[before + 1], shares.to(x)) for x in encode(frames[chosen]))
