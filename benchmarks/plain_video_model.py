"""VideoSAUR written the direct way, as the baseline for timing and a check on results.

It works as the authors' code does: the backbone runs in every step, attention is unfused and
projects every position, and Adam is the plain one. It computes with a `VideoModel`'s weights, so
the tests can show that both give the same loss.
"""

import torch
from plain_model import attend, cross_attention, plain_adam_step, unfuse
from torch import Tensor
from torch.nn import functional

from course_lib.models.video import VideoModel
from course_lib.nn.decoder import DecoderOutput
from course_lib.nn.mixer_decoder import AllocatorBlock, MixerDecoder
from course_lib.nn.predictor import SlotPredictor
from course_lib.nn.slot_attention import SlotAttention


def correct(module: SlotAttention, inputs: Tensor, slots: Tensor, iterations: int) -> Tensor:
    inputs = module.norm_inputs(inputs)
    keys, values = module.to_key(inputs), module.to_value(inputs)
    for _ in range(iterations):
        slots = module.norm_slots(slots)
        attention = (module.to_query(slots) @ keys.mT / keys.shape[-1] ** 0.5).softmax(dim=1) + 1e-8
        updates = attention / attention.sum(dim=2, keepdim=True) @ values
        slots = module.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
    return slots


def predict(module: SlotPredictor, slots: Tensor) -> Tensor:
    own = module.self_attn
    projected = functional.linear(module.norm1(slots), own.in_proj_weight, own.in_proj_bias)
    queries, keys, values = projected.chunk(3, dim=-1)
    slots = slots + own.out_proj(
        attend(queries, keys, values, own.num_heads, scale=module.scale)[0]
    )
    return slots + module.linear2(module.linear1(module.norm2(slots)).relu())


def decode(decoder: MixerDecoder, slots: Tensor) -> DecoderOutput:
    tokens = decoder.positions.repeat(len(slots), 1, 1)
    for block in decoder.allocator:
        assert isinstance(block, AllocatorBlock)
        read, _ = cross_attention(block.attention, block.norm(tokens), decoder.norm_slots(slots))
        tokens = tokens + read
        tokens = tokens + block.mlp(tokens)
    queries = decoder.to_query(decoder.norm_tokens(tokens))
    mixed, masks = attend(queries, decoder.to_key(decoder.norm_keys(slots)), slots, heads=1)
    return DecoderOutput(decoder.renderer(mixed + decoder.positions), masks[:, 0].mT)


def loss(model: VideoModel, features: Tensor, keys: Tensor) -> Tensor:
    """Equation 1, for features and keys [batch, time, patch, width]."""
    config, goals = model.config, model.config.objectives
    assert isinstance(model.predictor, SlotPredictor) and isinstance(model.decoder, MixerDecoder)
    inputs, slots, corrected = model.encoder(features), model.initial_slots(len(features)), []
    for time in range(features.shape[1]):
        iterations = config.later_iterations if time else config.slots.iterations
        corrected.append(correct(model.grouping.slot_attention, inputs[:, time], slots, iterations))
        slots = predict(model.predictor, corrected[-1])
    outputs = decode(model.decoder, torch.stack(corrected, dim=1).flatten(0, 1)).reconstruction
    outputs = outputs.unflatten(0, features.shape[:2])

    unit, patches = functional.normalize(keys, dim=-1), features.shape[2]
    cosines = torch.einsum("btpd,btqd->btpq", unit[:, : -goals.offset], unit[:, goals.offset :])
    target = (cosines.masked_fill(cosines < 0, -torch.inf) / goals.temperature).softmax(dim=-1)
    logits = outputs[:, : -goals.offset, :, -patches:]
    total = goals.similarity * functional.cross_entropy(
        logits.flatten(0, 2), target.nan_to_num(1 / patches).flatten(0, 2)
    )
    if goals.reconstruction:
        total = total + goals.reconstruction * functional.mse_loss(
            outputs[..., :-patches], features
        )
    return total


class PlainVideoTrainer:
    def __init__(self, model: VideoModel) -> None:
        self.model = model
        unfuse(model.backbone)
        self.descend = plain_adam_step(model, clip_norm=0.05)

    def step(self, clips: Tensor) -> None:
        encoded = self.model.backbone.features_and_keys(clips.flatten(0, 1))
        self.descend(loss(self.model, *(part.unflatten(0, clips.shape[:2]) for part in encoded)))
