"""An augmentation for cached features, which the crops and colour changes of images can't reach."""

import torch
from torch import Tensor


def mix_channels(features: Tensor, strength: float) -> Tensor:
    """Pass each clip of [batch, time, patch, width] through a random linear map of its own.

    Patches that were alike stay alike, and the variance stays as it was on average. A model can
    then no longer get by with remembering what a few training videos look like.
    """
    batch, _, _, width = features.shape
    noise = torch.randn(batch, 1, width, width, dtype=features.dtype, device=features.device)
    mixing = torch.eye(width, device=features.device) + strength * width**-0.5 * noise
    return (features @ mixing).to(features.dtype) / (1 + strength**2) ** 0.5
