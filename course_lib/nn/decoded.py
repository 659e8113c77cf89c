"""What every decoder returns."""

from typing import NamedTuple

from torch import Tensor


class Decoded(NamedTuple):
    reconstruction: Tensor  # [batch, patch, width]
    masks: Tensor  # [batch, slot, patch]: sums to 1 over slots
