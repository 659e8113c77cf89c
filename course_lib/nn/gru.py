"""The gated update of a slot."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class GRUCell(nn.GRUCell):
    """torch's own, but written out for a compiler, which can't trace its CUDA kernel."""

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if hx is None or not torch.compiler.is_compiling():
            return super().forward(input, hx)
        new = functional.linear(input, self.weight_ih, self.bias_ih).chunk(3, dim=-1)
        old = functional.linear(hx, self.weight_hh, self.bias_hh).chunk(3, dim=-1)
        reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        candidate = (new[2] + reset * old[2]).tanh()
        return candidate + keep * (hx - candidate)
