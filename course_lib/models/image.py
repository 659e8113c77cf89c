"""One image model, which its settings make Slot Attention, DINOSAUR or the top-down model."""

from dataclasses import asdict
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from course_lib.models.config import CNN, MLP, Broadcast, ImageModelConfig, Slots, TopDown
from course_lib.models.grouping import Grouped, Grouping
from course_lib.nn.autoregressive_decoder import AutoregressiveDecoder
from course_lib.nn.backbone import FrozenViT, Pixels
from course_lib.nn.broadcast_decoder import BroadcastDecoder
from course_lib.nn.decoded import Decoded
from course_lib.nn.encoders import ConvEncoder, Projection
from course_lib.nn.initial_slots import GaussianSlots, LearnedSlots
from course_lib.nn.kmeans_start import KMeansSlotAttention
from course_lib.nn.mlp_decoder import MLPDecoder
from course_lib.nn.modulation import Modulator
from course_lib.nn.principal_components import PrincipalComponents
from course_lib.nn.quantizer import VectorQuantizer
from course_lib.nn.slot_attention import SlotAttention


class ImageOutput(NamedTuple):
    grouped: Grouped
    decoded: Decoded
    losses: dict[str, Tensor]  # the objective is their sum


class ImageModel(nn.Module):
    """Call it as `model(model.backbone(images))`: the frozen part is separate, to be cached."""

    backbone: FrozenViT | Pixels
    encoder: ConvEncoder | Projection

    def __init__(self, config: ImageModelConfig) -> None:
        super().__init__()
        self.config = config
        encoder, slots = config.encoder, config.slots
        self.components: PrincipalComponents | None = None
        if isinstance(encoder, CNN):
            self.backbone = Pixels(config.image_size)
            width = self.backbone.width
            self.encoder = ConvEncoder(config.image_size, slots.width, **asdict(encoder))
        else:
            self.backbone = FrozenViT(encoder.name, config.image_size, encoder.pretrained)
            width = encoder.components or self.backbone.width
            if encoder.components:
                self.components = PrincipalComponents(self.backbone.width, width)
            self.encoder = Projection(width, encoder.hidden, slots.width)

        initial = GaussianSlots if slots.initial == "gaussian" else LearnedSlots
        self.initial_slots = initial(slots.count, slots.width)
        self.grouping = build_grouping(slots, config.top_down, self.backbone.side)
        self.decoder = build_decoder(config, width, self.backbone.side)

    def forward(self, features: Tensor) -> ImageOutput:
        """features: [batch, patch, width], the backbone's output."""
        target = features if self.components is None else self.components(features)
        grouped = self.grouping(self.encoder(target), self.initial_slots(len(target)))
        if isinstance(self.decoder, AutoregressiveDecoder):
            decoded = self.decoder(grouped.final.slots, target)
        else:
            decoded = self.decoder(grouped.final.slots)

        losses = {"reconstruction": functional.mse_loss(decoded.reconstruction, target)}
        if grouped.quantized is not None:
            losses["quantization"] = grouped.quantized.loss
        return ImageOutput(grouped, decoded, losses)


def build_grouping(slots: Slots, top_down: TopDown | None, side: int) -> Grouping:
    sizes = (slots.width, slots.mlp_width, slots.iterations, slots.detach_last)
    attention = (
        SlotAttention(*sizes)
        if slots.kmeans is None
        else KMeansSlotAttention(*sizes, side, **asdict(slots.kmeans))
    )
    attention.test_iterations = slots.test_iterations or slots.iterations
    if top_down is None:
        return Grouping(attention)
    modulator = Modulator(
        slots.width, top_down.channel, top_down.spatial, top_down.shift, top_down.start_neutral
    )
    if not (top_down.quantize and top_down.channel):  # only the channel factor reads the codes
        return Grouping(attention, modulator)
    quantizer = VectorQuantizer(
        top_down.codes, slots.width, top_down.revive_after, top_down.ema_decay
    )
    return Grouping(attention, modulator, quantizer)


def build_decoder(config: ImageModelConfig, out_width: int, side: int) -> nn.Module:
    sizes = (config.slots.width, out_width, side)
    match config.decoder:
        case Broadcast():
            return BroadcastDecoder(*sizes, **asdict(config.decoder))
        case MLP():
            return MLPDecoder(*sizes, **asdict(config.decoder))
    return AutoregressiveDecoder(*sizes, **asdict(config.decoder))
