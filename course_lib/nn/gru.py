"""The gated update of a slot."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class GRUCell(nn.GRUCell):
    """torch's own, written out where its CUDA kernel won't do: a compiler can't trace that, and in
    mixed precision it rounds the state.
    """

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        mixed = input.is_cuda and torch.is_autocast_enabled("cuda")
        if hx is None or not (mixed or torch.compiler.is_compiling()):
            return super().forward(input, hx)
        new = functional.linear(input, self.weight_ih, self.bias_ih).chunk(3, dim=-1)
        old = functional.linear(hx, self.weight_hh, self.bias_hh).chunk(3, dim=-1)
        reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        candidate = (new[2] + reset * old[2]).tanh()
        return candidate + keep * (hx - candidate)
