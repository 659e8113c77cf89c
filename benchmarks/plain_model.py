"""The top-down model written the direct way, as the baseline for timing and a check on results.

It works as the authors' code does: the backbone runs in every step, each pass projects its own
keys and values, the modulation map is built out, attention is unfused and Adam is the plain one.
It computes with an `ImageModel`'s weights, so the tests can show that both give the same loss.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.models.image import ImageModel
from course_lib.nn.attention import SlotCrossAttention
from course_lib.nn.autoregressive_decoder import AutoregressiveDecoder, DecoderBlock
from course_lib.nn.decoder import DecoderOutput
from course_lib.nn.slot_attention import SlotAttention


def slot_attention(
    module: SlotAttention, inputs: Tensor, slots: Tensor, modulation_map: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    assert module.mlp is not None
    inputs = module.norm_inputs(inputs)
    keys, values = module.to_key(inputs), module.to_value(inputs)
    if modulation_map is not None:
        values = modulation_map * values[:, None]  # [batch, slot, patch, width]
    for _ in range(module.iterations):
        queries = module.to_query(module.norm_slots(slots))
        attention = (queries @ keys.mT / keys.shape[-1] ** 0.5).softmax(dim=1)
        weights = (attention + 1e-8) / (attention + 1e-8).sum(dim=2, keepdim=True)
        if modulation_map is None:
            updates = weights @ values
        else:
            updates = torch.einsum("bkn,bknd->bkd", weights, values)
        slots = module.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view_as(slots)
        slots = slots + module.mlp(slots)
    return slots, attention


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    heads: int,
    causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    queries, keys, values = (
        tensor.unflatten(-1, (heads, -1)).transpose(1, 2) for tensor in (queries, keys, values)
    )
    logits = queries * (scale or queries.shape[-1] ** -0.5) @ keys.mT
    if causal:
        logits = logits + torch.full_like(logits[0, 0], -torch.inf).triu(1)
    attention = logits.softmax(dim=-1)
    return (attention @ values).transpose(1, 2).flatten(2), attention


def cross_attention(
    module: SlotCrossAttention, tokens: Tensor, slots: Tensor
) -> tuple[Tensor, Tensor]:
    projected = module.to_query(tokens), module.to_key(slots), module.to_value(slots)
    read, attention = attend(*projected, module.heads, scale=module.scale)
    return module.to_output(read), attention.mT


def decode(decoder: AutoregressiveDecoder, slots: Tensor, target: Tensor) -> DecoderOutput:
    start = decoder.start.expand(len(target), 1, -1)
    tokens = decoder.embed_patches(torch.cat([start, target[:, :-1]], dim=1))
    if decoder.positions is not None:
        tokens = tokens + decoder.positions
    slots = decoder.embed_slots(slots)
    for block in decoder.blocks:
        assert isinstance(block, DecoderBlock)
        own = block.self_attention
        queries, keys, values = own.to_qkv(block.self_norm(tokens)).chunk(3, dim=-1)
        tokens = tokens + own.to_output(attend(queries, keys, values, own.heads, causal=True)[0])
        read, attention = cross_attention(block.cross_attention, block.cross_norm(tokens), slots)
        tokens = tokens + read
        tokens = tokens + block.mlp(block.mlp_norm(tokens))
    return DecoderOutput(decoder.to_features(tokens), attention.mean(dim=1))


def loss(model: ImageModel, features: Tensor) -> Tensor:
    grouping, decoder = model.grouping, model.decoder
    assert grouping.quantizer is not None and grouping.modulator is not None
    assert grouping.modulator.mlp is not None and isinstance(decoder, AutoregressiveDecoder)
    inputs, initial = model.encoder(features), model.initial_slots(len(features))
    slots, attention = slot_attention(grouping.slot_attention, inputs, initial)

    codebook = grouping.quantizer.codebook
    codes = codebook[torch.cdist(slots.detach().flatten(0, 1), codebook).argmin(dim=1)]
    codes = codes.view_as(slots)
    channel = grouping.modulator.mlp(slots + (codes - slots).detach())
    spatial = 1 + attention - attention.mean(dim=2, keepdim=True)
    modulation_map = spatial[..., None] * channel[:, :, None]

    modulated, _ = slot_attention(grouping.slot_attention, inputs, initial, modulation_map)
    reconstruction = decode(decoder, modulated, features).reconstruction
    return functional.mse_loss(reconstruction, features) + functional.mse_loss(
        codes, slots.detach()
    )


def unfuse(backbone: nn.Module) -> None:
    for module in backbone.modules():
        if hasattr(module, "fused_attn"):  # timm's switch
            vars(module)["fused_attn"] = False


def plain_adam_step(model: nn.Module, clip_norm: float) -> Callable[[Tensor], None]:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.Adam(parameters, lr=1e-6)  # as in the warm-up

    def descend(loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, clip_norm)
        optimiser.step()

    return descend


class PlainTrainer:
    def __init__(self, model: ImageModel) -> None:
        self.model = model
        assert model.grouping.quantizer is not None
        nn.init.normal_(model.grouping.quantizer.codebook)
        unfuse(model.backbone)
        self.descend = plain_adam_step(model, clip_norm=1.0)

    def step(self, images: Tensor) -> None:
        self.descend(loss(self.model, self.model.backbone(images)))
