"""Slot attention with several heads."""

from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from course_lib.nn.modulation import Modulation
from course_lib.nn.slot_attention import EPSILON, SlotAttention


class MultiHeadSlotAttention(SlotAttention):
    """Every head of every slot competes for the patches, and fills its own share of the channels.

    A slot's attention is the sum of its heads'. The weights are those of one head's module.
    """

    def __init__(self, *arguments: Any, heads: int) -> None:
        super().__init__(*arguments)
        self.heads = heads

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, modulation: Modulation | None
    ) -> tuple[Tensor, Tensor]:
        """Return each slot's update [batch, slot, width], and the attention."""
        queries, keys, values = (
            rearrange(x, "b n (head d) -> b head n d", head=self.heads)
            for x in (queries, keys, values)
        )
        logits = queries * keys.shape[-1] ** -0.5 @ keys.mT  # [batch, head, slot, patch]
        dtype = torch.promote_types(logits.dtype, torch.float32)
        attention = logits.flatten(1, 2).softmax(dim=1, dtype=dtype).view_as(logits)
        weights = (attention + EPSILON) / (attention + EPSILON).sum(dim=3, keepdim=True)
        channel, spatial = modulation or (None, None)
        weights = weights if spatial is None else weights * spatial[:, None]
        updates = rearrange(weights @ values, "b head k d -> b k (head d)")
        return updates if channel is None else updates * channel, attention.sum(dim=1)
