"""The predictor of recurrent slot attention (Kipf et al. 2022)."""

from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional


class SlotPredictor(nn.TransformerEncoderLayer):
    """Predicts where the next frame's slots start from this frame's, [batch, slot, width].

    It is one transformer block, in which slots read each other. It has no position code, so it
    treats them all alike. The weights are those of torch's block, which has no `scale` to set.
    """

    def __init__(self, width: int, heads: int = 4) -> None:
        super().__init__(width, heads, 4 * width, dropout=0.0, batch_first=True, norm_first=True)
        self.scale = (width // heads) ** -0.5

    def forward(self, slots: Tensor) -> Tensor:  # type: ignore[override]
        own = self.self_attn
        projected = functional.linear(self.norm1(slots), own.in_proj_weight, own.in_proj_bias)
        queries, keys, values = rearrange(
            projected, "b k (part head d) -> part b head k d", part=3, head=own.num_heads
        )
        attention = (self.scale * queries @ keys.mT).softmax(dim=-1, dtype=slots.dtype)
        slots = slots + own.out_proj(rearrange(attention @ values, "b head k d -> b k (head d)"))
        return slots + self.linear2(self.linear1(self.norm2(slots)).relu())
