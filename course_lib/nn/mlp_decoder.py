"""DINOSAUR's MLP decoder: one small network reads every pair of a slot and a position."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.nn.decoded import Decoded
from course_lib.nn.positions import fourier_positions


class MLPDecoder(nn.Module):
    """Predicts features and an alpha from slot + position, and mixes the slots by their alphas.

    The first and last layers are linear, so neither has to be run for every pair.
    """

    def __init__(
        self,
        slot_width: int,
        out_width: int,
        side: int,
        width: int = 2048,
        layers: int = 3,
        position_frequency: float | None = None,
    ) -> None:
        super().__init__()
        self.positions = nn.Parameter(
            fourier_positions(side, slot_width, position_frequency)
            if position_frequency
            else 0.02 * torch.randn(side * side, slot_width)
        )
        self.first = nn.Linear(slot_width, width)
        self.hidden = nn.Sequential(nn.ReLU(inplace=True))
        for _ in range(layers - 1):
            self.hidden.extend([nn.Linear(width, width), nn.ReLU(inplace=True)])
        self.to_alpha = nn.Linear(width, 1, bias=False)  # the softmax would cancel a bias
        self.to_features = nn.Linear(width, out_width)

    def forward(self, slots: Tensor) -> Decoded:
        """slots: [batch, slot, slot_width]"""
        # W (slot + position) = W slot + W position
        pairs = self.first(slots)[:, :, None] + functional.linear(self.positions, self.first.weight)
        hidden = self.hidden(pairs)  # [batch, slot, patch, width]
        masks = self.to_alpha(hidden)[..., 0].softmax(dim=1, dtype=slots.dtype)
        # The masks sum to 1, so mixing before the output layer equals mixing after it.
        mixed = (masks[..., None].to(hidden.dtype) * hidden).sum(dim=1)
        return Decoded(self.to_features(mixed), masks)
