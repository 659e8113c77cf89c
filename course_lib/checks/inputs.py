"""Random arguments for the checks."""

import torch
from torch import Tensor, nn


def numbers(*shape: int, scale: float = 1.0) -> Tensor:
    """Rounded to one decimal, so that a small case can be worked by hand."""
    return (scale * torch.randn(shape)).round(decimals=1) + 0.0  # which turns -0.0 into 0.0


def shares(*shape: int, over: int) -> Tensor:
    """Uneven, and adding up to 1 along the axis `over`."""
    return (1.5 * torch.randn(shape)).softmax(dim=over)


def network(in_width: int, out_width: int) -> nn.Sequential:
    """Far from linear, with outputs of about 1: no mistake can hide in small numbers."""
    first, last = nn.Linear(in_width, 8), nn.Linear(8, out_width)
    nn.init.normal_(first.weight, std=1.5 * in_width**-0.5)
    nn.init.normal_(last.weight, std=0.5)
    return nn.Sequential(first, nn.Tanh(), last).requires_grad_(False)
