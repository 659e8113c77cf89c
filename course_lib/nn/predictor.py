"""The predictor of recurrent slot attention (Kipf et al. 2022)."""

from torch import nn


class SlotPredictor(nn.TransformerEncoderLayer):
    """From one frame's slots to where the next frame's start: [batch, slot, width].

    It is one transformer block, in which slots read each other. It has no position code, so it
    treats them all alike.
    """

    def __init__(self, width: int, heads: int = 4, start_neutral: bool = False) -> None:
        super().__init__(width, heads, 4 * width, dropout=0.0, batch_first=True, norm_first=True)
        if start_neutral:
            for layer in (self.self_attn.out_proj, self.linear2):
                nn.init.zeros_(layer.weight)
                nn.init.zeros_(layer.bias)
