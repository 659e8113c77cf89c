"""A head start for short runs: slot attention that begins as soft k-means over look and place.

From random weights, slot attention may not discover clustering within a few thousand steps.
Neither paper does any of this, and their recipes leave it off.
"""

import torch
from torch import Tensor
from torch.nn import functional

from course_lib.nn.positions import fourier_positions
from course_lib.nn.slot_attention import SlotAttention


class KMeansSlotAttention(SlotAttention):
    """The same equations, with chosen initial weights and a position code in keys and values.

    The last `position_channels` carry the code. In the keys, it makes slots prefer patches that
    lie together. In the values, it tells a slot where its patches are.
    """

    positions: Tensor

    def __init__(
        self,
        width: int,
        mlp_width: int | None,
        iterations: int,
        detach_last: bool,
        normed_state: bool,
        side: int,
        sharpness: float,
        position_channels: int,
        position_frequency: float,
        key_positions: float,
        value_positions: float,
    ) -> None:
        super().__init__(width, mlp_width, iterations, detach_last, normed_state)
        self.key_positions, self.value_positions = key_positions, value_positions
        code = fourier_positions(side, position_channels, position_frequency)
        self.register_buffer("positions", functional.pad(code, (width - position_channels, 0)))

        look = torch.diag((torch.arange(width) < width - position_channels).float())
        last_layer = [] if self.mlp is None else [self.mlp.get_parameter("3.weight")]
        with torch.no_grad():
            # A slot's logit for a patch is their similarity.
            self.to_query.weight.copy_(sharpness * torch.eye(width))
            self.to_key.weight.copy_(sharpness * look)
            self.to_value.weight.copy_(0.5 * look)  # small enough for the GRU's tanh to pass
            # The GRU replaces a slot by its update, and the MLP adds little.
            for weight in (self.gru.weight_ih, self.gru.weight_hh, *last_layer):
                weight *= 0.1
            _, keep_bias, _ = self.gru.bias_ih.chunk(3)
            _, _, candidate_weight = self.gru.weight_ih.chunk(3)
            keep_bias.fill_(-3)
            candidate_weight.copy_(torch.eye(width))

    def project(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = super().project(inputs)
        positions = self.positions.to(keys.dtype)
        return keys + self.key_positions * positions, values + self.value_positions * positions
