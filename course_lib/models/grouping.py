"""Slot attention with the optional top-down pathway: Algorithm 1 and the pass that feeds it."""

from typing import NamedTuple

from torch import Tensor, nn

from course_lib.nn.modulation import Modulator
from course_lib.nn.quantizer import Quantized, VectorQuantizer
from course_lib.nn.slot_attention import Attended, SlotAttention


class Grouped(NamedTuple):
    final: Attended  # what the decoder is given
    bottom_up: Attended  # the first pass; the same as `final` without the top-down pathway
    quantized: Quantized | None


class Grouping(nn.Module):
    """Without a `modulator`, one pass. Without a `quantizer`, the slots are their own codes."""

    def __init__(
        self,
        slot_attention: SlotAttention,
        modulator: Modulator | None = None,
        quantizer: VectorQuantizer | None = None,
    ) -> None:
        super().__init__()
        self.slot_attention = slot_attention
        self.modulator = modulator
        self.quantizer = quantizer

    def forward(self, inputs: Tensor, initial: Tensor, iterations: int | None = None) -> Grouped:
        """inputs: [batch, patch, width]; initial: [batch, slot, width]."""
        keys, values = self.slot_attention.project(inputs)
        bottom_up = self.slot_attention.iterate(keys, values, initial, None, iterations)
        if self.modulator is None:
            return Grouped(bottom_up, bottom_up, None)

        quantized = None if self.quantizer is None else self.quantizer(bottom_up.slots)
        codes = bottom_up.slots if quantized is None else quantized.codes
        modulation = self.modulator(codes, bottom_up.attention)
        final = self.slot_attention.iterate(keys, values, initial, modulation, iterations)
        return Grouped(final, bottom_up, quantized)
