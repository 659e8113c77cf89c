"""Slot attention with the optional top-down pathway: Algorithm 1 and the pass that feeds it."""

from dataclasses import asdict
from typing import NamedTuple

from torch import Tensor, nn

from course_lib import extras
from course_lib.models.config import SlotsConfig, TopDownConfig
from course_lib.nn import (
    Modulator,
    QuantizerOutput,
    SlotAttention,
    SlotAttentionOutput,
    VectorQuantizer,
)


class GroupingOutput(NamedTuple):
    """The slots of both passes, and the codes that lead from the first to the second."""

    final: SlotAttentionOutput  # what the decoder is given
    bottom_up: SlotAttentionOutput  # the first pass; without the pathway, the same as `final`
    quantized: QuantizerOutput | None


class Grouping(nn.Module):
    """Groups patches into slots, and then again with values that the first result modulates.

    Without a `modulator`, there is one pass. Without a `quantizer`, slots are their own codes.
    `merging` is an extra, which finds the initial slots in the picture.
    """

    def __init__(
        self,
        slot_attention: SlotAttention,
        modulator: Modulator | None = None,
        quantizer: VectorQuantizer | None = None,
        merging: extras.Merging | None = None,
    ) -> None:
        super().__init__()
        self.slot_attention, self.modulator, self.quantizer = slot_attention, modulator, quantizer
        self.merging = merging

    def forward(
        self, inputs: Tensor, initial: Tensor, iterations: int | None = None
    ) -> GroupingOutput:
        """inputs: [batch, patch, width]; initial: [batch, slot, width]."""
        keys, values = self.slot_attention.project(inputs)
        if self.merging is not None:
            initial = self.merging.fill(initial, keys, values)
        bottom_up = self.slot_attention.iterate(keys, values, initial, None, iterations)
        if self.modulator is None:
            return GroupingOutput(bottom_up, bottom_up, None)

        quantized = None if self.quantizer is None else self.quantizer(bottom_up.slots)
        codes = bottom_up.slots if quantized is None else quantized.codes
        modulation = self.modulator(codes, bottom_up.attention)
        final = self.slot_attention.iterate(keys, values, initial, modulation, iterations)
        return GroupingOutput(final, bottom_up, quantized)


def build_grouping(slots: SlotsConfig, top_down: TopDownConfig | None, side: int) -> Grouping:
    """Build the grouping that the settings describe, for a grid of `side` x `side` patches."""
    sizes = (slots.width, slots.mlp_width, slots.iterations, slots.detach_last, slots.normed_state)
    attention: SlotAttention
    if slots.kmeans is not None:
        attention = extras.KMeansSlotAttention(*sizes, side, **asdict(slots.kmeans))
    elif slots.heads > 1:
        attention = extras.MultiHeadSlotAttention(*sizes, heads=slots.heads)
    else:
        attention = SlotAttention(*sizes)
    attention.test_iterations = slots.test_iterations or slots.iterations
    merging = extras.Merging(side, **asdict(slots.merging)) if slots.merging else None
    if top_down is None:
        return Grouping(attention, merging=merging)

    modulator = Modulator(slots.width, top_down.channel, top_down.spatial, top_down.shift)
    if top_down.start_neutral:
        extras.neutralise_modulator(modulator)
    if not (top_down.quantize and top_down.channel):  # only the channel factor reads the codes
        return Grouping(attention, modulator, merging=merging)
    updating = (top_down.revive_after, top_down.ema_decay)
    quantizer = VectorQuantizer(top_down.codes, slots.width, *updating)
    return Grouping(attention, modulator, quantizer, merging)
