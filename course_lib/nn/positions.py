"""Codes that tell a layer where on the square grid a patch is. Patches are in row order."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional


def coordinates(side: int) -> Tensor:
    """[patch, 2]: (y, x), from 0 to 1."""
    axis = torch.linspace(0, 1, side)
    return rearrange(
        list(torch.meshgrid(axis, axis, indexing="ij")), "yx row column -> (row column) yx"
    )


def fourier_positions(side: int, width: int, frequency: float = 4.0) -> Tensor:
    """[patch, width]: plane waves in random directions, so that near patches get like codes."""
    waves = frequency * torch.randn(2, width)
    phases = 2 * torch.pi * torch.rand(width)
    return torch.cos(coordinates(side) @ waves + phases)


def learned_positions(side: int, width: int, noise: float, frequency: float | None) -> nn.Parameter:
    """[patch, width]. It starts as waves if they have a `frequency`, and else as noise."""
    if frequency:
        return nn.Parameter(fourier_positions(side, width, frequency))
    return nn.Parameter(noise * torch.randn(side * side, width))


def resampled(code: Tensor, side: int) -> Tensor:
    """[patch, width] for a grid of another size."""
    grid = code.T.unflatten(1, (math.isqrt(len(code)), -1))[None]
    return functional.interpolate(grid, side, mode="bicubic", align_corners=True)[0].flatten(1).T


class LinearPositions(nn.Module):
    """Locatello et al.'s code: a learned linear map of the distances to the four borders."""

    ramps: Tensor

    def __init__(self, side: int, width: int) -> None:
        super().__init__()
        grid = coordinates(side)
        self.register_buffer("ramps", torch.cat([grid, 1 - grid], dim=1), persistent=False)
        self.linear = nn.Linear(4, width)

    def forward(self) -> Tensor:
        """[patch, width]"""
        return self.linear(self.ramps)
