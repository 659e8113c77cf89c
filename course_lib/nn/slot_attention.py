"""Slot attention (Locatello et al. 2020): slots compete for the patches of an image."""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from course_lib.nn.layers import GRUCell, feed_forward
from course_lib.nn.modulation import Modulation

EPSILON = 1e-8


class SlotAttentionOutput(NamedTuple):
    """The slots, and how they share out the patches."""

    slots: Tensor  # [batch, slot, width]
    attention: Tensor  # [batch, slot, patch], the last iteration's A: sums to 1 over slots


class SlotAttention(nn.Module):
    """Refines slots by letting them compete for patches (equations 1 to 3; modulated, 5 and 6).

    With `detach_last`, the gradient skips all iterations but the last and goes straight to the
    initial slots, as if they had reached a fixed point (the implicit gradient). VideoSAUR has no
    MLP, and with `normed_state` its GRU updates the slots after their layer norm.
    """

    def __init__(
        self,
        width: int,
        mlp_width: int | None,
        iterations: int = 3,
        detach_last: bool = False,
        normed_state: bool = False,
    ) -> None:
        super().__init__()
        self.iterations = self.test_iterations = iterations
        self.detach_last, self.normed_state = detach_last, normed_state
        self.norm_inputs = nn.LayerNorm(width)
        # In the queries, a bias would shift every slot's logit alike, which the softmax cancels.
        self.norm_slots = nn.LayerNorm(width, bias=normed_state)
        self.to_query = nn.Linear(width, width, bias=False)
        self.to_key = nn.Linear(width, width, bias=False)
        self.to_value = nn.Linear(width, width, bias=False)
        self.gru = GRUCell(width, width)
        self.mlp = None if mlp_width is None else feed_forward(width, mlp_width)

    def forward(
        self, inputs: Tensor, initial: Tensor, modulation: Modulation | None = None
    ) -> SlotAttentionOutput:
        """inputs: [batch, patch, width]; initial: [batch, slot, width]."""
        return self.iterate(*self.project(inputs), initial, modulation)

    def project(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Compute keys and values. No slot enters them, so all iterations and passes share them."""
        inputs = self.norm_inputs(inputs)
        return self.to_key(inputs), self.to_value(inputs)

    def iterate(
        self,
        keys: Tensor,
        values: Tensor,
        initial: Tensor,
        modulation: Modulation | None = None,
        iterations: int | None = None,
    ) -> SlotAttentionOutput:
        """Run all iterations, from the `initial` slots."""
        iterations = iterations or (self.iterations if self.training else self.test_iterations)
        slots = initial
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.detach_last):
            for _ in range(iterations - 1):
                slots = self.step(keys, values, slots, modulation).slots
        if self.detach_last:
            slots = slots.detach() + (initial - initial.detach())
        return self.step(keys, values, slots, modulation)

    def step(
        self, keys: Tensor, values: Tensor, slots: Tensor, modulation: Modulation | None = None
    ) -> SlotAttentionOutput:
        """Run one iteration: attend, take weighted means, and update the slots."""
        normed = self.norm_slots(slots)
        updates, attention = self.attend(self.to_query(normed), keys, values, modulation)
        flat = "batch slot width -> (batch slot) width"
        state = normed if self.normed_state else slots
        state = self.gru(rearrange(updates.to(slots.dtype), flat), rearrange(state, flat))
        slots = state.view_as(slots).to(slots.dtype)
        if self.mlp is not None:
            slots = slots + self.mlp(slots)  # equation 3
        return SlotAttentionOutput(slots, attention)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, modulation: Modulation | None
    ) -> tuple[Tensor, Tensor]:
        """Return each slot's weighted mean of the values, and the attention."""
        logits = queries * keys.shape[-1] ** -0.5 @ keys.mT
        # Under mixed precision the slots stay in full precision, and so does the competition.
        dtype = torch.promote_types(logits.dtype, torch.float32)
        attention = logits.softmax(dim=1, dtype=dtype)  # equation 2
        weights = attention + EPSILON
        weights = weights / weights.sum(dim=2, keepdim=True)
        updates = weights @ values if modulation is None else modulation.pool(weights, values)
        return updates, attention
