"""The capstone's data: pairs of frames in which three boxes move, as a backbone might see them.

A box is one of six kinds, and its upper and lower parts look nothing alike.
"""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from course_lib.nn.positions import fourier_positions

SIDE, CHANNELS, KINDS, OBJECTS = 10, 16, 6, 3
SLOTS, WIDTH = 4, 32


class Batch(NamedTuple):
    features: Tensor  # [batch, patch, channel], of the first frame
    keys: Tensor  # [batch, patch, key width]: look and place
    later_keys: Tensor
    start: Tensor  # [batch, slot, width]: noise
    visible: Tensor  # bool [batch, patch]: the tokens that the decoder may see


@cache
def vocabulary() -> tuple[Tensor, Tensor, Tensor]:
    """How each part looks, and a position code each for the encoder and the keys."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        looks = torch.randn(1 + 2 * KINDS, CHANNELS)
        return looks, fourier_positions(SIDE, 16, 5.0), fourier_positions(SIDE, 16, 8.0)


def draw(count: int, generator: torch.Generator) -> tuple[Batch, Tensor, Tensor]:
    """A batch, with the first frames' parts and objects: each [batch, patch], 0 for background."""

    def uniform(*shape: int) -> Tensor:
        return torch.rand(count, *shape, generator=generator)

    places = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE))
    parts = objects = torch.zeros(count, 2, SIDE**2, dtype=torch.long)  # [batch, time, patch]
    for number, kind in enumerate(uniform(KINDS).argsort().T[:OBJECTS], start=1):
        size = 3 + (2 * uniform(1, 1, 2)).long()
        move = (3 * uniform(1, 1, 2)).long() - 1
        corner = (uniform(1, 1, 2) * (SIDE + 1 - size)).long() + torch.cat([0 * move, move], dim=1)
        within = places - corner
        inside = ((within >= 0) & (within < size)).all(dim=-1)
        parts = torch.where(inside, 1 + 2 * kind[:, None, None] + (within[..., 0] >= 2), parts)
        objects = torch.where(inside, number, objects)

    looks, _, key_positions = vocabulary()
    features = looks[parts] + 0.05 * torch.randn(*parts.shape, CHANNELS, generator=generator)
    keys = torch.cat([features, key_positions.expand(count, 2, -1, -1)], dim=-1)
    start = torch.randn(count, SLOTS, WIDTH, generator=generator)
    batch = Batch(features[:, 0], keys[:, 0], keys[:, 1], start, uniform(SIDE**2) < 0.1)
    return batch, parts[:, 0], objects[:, 0]
