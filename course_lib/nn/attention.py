"""The two kinds of multi-head attention in a transformer decoder."""

import torch
from einops import einsum, rearrange
from torch import Tensor, nn
from torch.nn import functional


def causal_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Let each patch read itself and the patches before it. All are [batch, head, patch, d]."""
    if not (queries.is_cpu and queries.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
    # On a CPU, the fused kernel takes three times as long as this to train in bf16.
    *_, patches, d = queries.shape
    future = queries.new_full((patches, patches), -torch.inf).triu(diagonal=1)
    logits = future.baddbmm(queries.flatten(0, 1), keys.flatten(0, 1).mT, alpha=d**-0.5)
    return (logits.softmax(dim=-1) @ values.flatten(0, 1)).view(values.shape)


class CausalSelfAttention(nn.Module):
    """Multi-head self-attention in which no patch reads a later one."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv = nn.Linear(width, 3 * width)
        self.to_output = nn.Linear(width, width)
        nn.init.xavier_uniform_(self.to_qkv.weight)
        nn.init.zeros_(self.to_qkv.bias)
        nn.init.zeros_(self.to_output.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """tokens: [batch, patch, width]"""
        queries, keys, values = (
            rearrange(part, "b n (head d) -> b head n d", head=self.heads)
            for part in self.to_qkv(tokens).chunk(3, dim=-1)
        )
        read = causal_attention(queries, keys, values)
        return self.to_output(rearrange(read, "b head n d -> b n (head d)"))


class SlotCrossAttention(nn.Module):
    """Multi-head cross-attention in which each patch reads the slots.

    There are far fewer slots than patches. So the query projection is folded into the slots' keys
    and the output projection into their values, and neither is applied to the patches.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.to_query = nn.Linear(width, width)
        self.to_key = nn.Linear(width, width, bias=False)  # the softmax would cancel a bias
        self.to_value = nn.Linear(width, width)
        self.to_output = nn.Linear(width, width)
        for layer in (self.to_query, self.to_key, self.to_value):
            nn.init.xavier_uniform_(layer.weight, gain=0.5**0.5)  # as one [3 width, width] matrix
        for layer in (self.to_query, self.to_value, self.to_output):
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """Return what was read, [batch, patch, width], and attention [batch, head, slot, patch]."""
        per_head = (self.heads, -1)
        keys = self.to_key(slots).unflatten(-1, per_head) * self.scale
        values = self.to_value(slots).unflatten(-1, per_head)

        query_weight = self.to_query.weight.unflatten(0, per_head)
        query_bias = self.to_query.bias.unflatten(0, per_head)
        output_weight = self.to_output.weight.unflatten(1, per_head)
        folded_keys = einsum(keys, query_weight, "b k head d, head d width -> b head k width")
        folded_bias = einsum(keys, query_bias, "b k head d, head d -> b head k")
        folded_values = einsum(values, output_weight, "b k head d, width head d -> b head k width")

        logits = (tokens @ folded_keys.flatten(1, 2).mT).mT.unflatten(1, per_head)
        attention = (logits + folded_bias[..., None]).softmax(dim=2, dtype=tokens.dtype)
        read = self.to_output.bias.baddbmm(attention.flatten(1, 2).mT, folded_values.flatten(1, 2))
        return read, attention
