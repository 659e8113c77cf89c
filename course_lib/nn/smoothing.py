"""Conditioning for small models: draw each patch towards the patches that resemble it."""

from torch import Tensor
from torch.nn import functional


def smooth(features: Tensor, temperature: float) -> Tensor:
    """[..., patch, width]: self-attention by cosine, with nothing learned.

    What varies within an object fades, and what sets it apart from others stays.
    """
    unit = functional.normalize(features, dim=-1)
    weights = (unit / temperature @ unit.mT).softmax(dim=-1)
    return (weights @ features).to(features.dtype)
