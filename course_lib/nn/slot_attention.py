"""Slot attention (Locatello et al. 2020): slots compete for the patches of an image."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from course_lib.nn.modulation import Modulation

EPSILON = 1e-8


class Attended(NamedTuple):
    slots: Tensor  # [batch, slot, width]
    attention: Tensor  # [batch, slot, patch], the last iteration's A: sums to 1 over slots


class SlotAttention(nn.Module):
    """Equations 1 to 3, and with a `Modulation`, equations 5 and 6.

    With `detach_last`, the gradient skips all iterations but the last and goes straight to the
    initial slots, as if the iterations had reached a fixed point.
    """

    def __init__(
        self, width: int, mlp_width: int, iterations: int = 3, detach_last: bool = False
    ) -> None:
        super().__init__()
        self.iterations = self.test_iterations = iterations
        self.detach_last = detach_last
        self.norm_inputs = nn.LayerNorm(width)
        # A bias here would shift every slot's logit alike, which the softmax cancels.
        self.norm_slots = nn.LayerNorm(width, bias=False)
        self.to_query = nn.Linear(width, width, bias=False)
        self.to_key = nn.Linear(width, width, bias=False)
        self.to_value = nn.Linear(width, width, bias=False)
        self.gru = nn.GRUCell(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, mlp_width), nn.ReLU(), nn.Linear(mlp_width, width)
        )

    def forward(
        self, inputs: Tensor, initial: Tensor, modulation: Modulation | None = None
    ) -> Attended:
        """inputs: [batch, patch, width]; initial: [batch, slot, width]."""
        return self.iterate(*self.project(inputs), initial, modulation)

    def project(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values. No slot enters them, so all iterations and passes share them."""
        inputs = self.norm_inputs(inputs)
        return self.to_key(inputs), self.to_value(inputs)

    def iterate(
        self, keys: Tensor, values: Tensor, initial: Tensor, modulation: Modulation | None = None
    ) -> Attended:
        slots = initial
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.detach_last):
            for _ in range((self.iterations if self.training else self.test_iterations) - 1):
                slots = self.step(keys, values, slots, modulation).slots
        if self.detach_last:
            slots = slots.detach() + (initial - initial.detach())
        return self.step(keys, values, slots, modulation)

    def step(
        self, keys: Tensor, values: Tensor, slots: Tensor, modulation: Modulation | None = None
    ) -> Attended:
        queries = self.to_query(self.norm_slots(slots)) * keys.shape[-1] ** -0.5
        # Under mixed precision the slots stay in full precision, and so does the competition.
        attention = (queries @ keys.mT).softmax(dim=1, dtype=slots.dtype)  # equation 2
        weights = attention + EPSILON
        weights = weights / weights.sum(dim=2, keepdim=True)
        updates = weights @ values if modulation is None else modulation.pool(weights, values)

        flat = "batch slot width -> (batch slot) width"
        state = self.gru(rearrange(updates.to(slots.dtype), flat), rearrange(slots, flat))
        slots = state.view_as(slots).to(slots.dtype)
        return Attended(slots + self.mlp(slots), attention)  # equation 3
