"""One image model, which its settings make Slot Attention, DINOSAUR or the top-down model."""

from dataclasses import asdict
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from course_lib.models.config import MLP, Broadcast, ImageModelConfig
from course_lib.models.grouping import Grouped
from course_lib.models.slot_model import SlotModel
from course_lib.nn.autoregressive_decoder import AutoregressiveDecoder
from course_lib.nn.broadcast_decoder import BroadcastDecoder
from course_lib.nn.decoded import Decoded
from course_lib.nn.mlp_decoder import MLPDecoder


class ImageOutput(NamedTuple):
    grouped: Grouped
    decoded: Decoded
    losses: dict[str, Tensor]  # the objective is their sum

    @property
    def bottom_up_slots(self) -> Tensor:
        return self.grouped.bottom_up.slots.flatten(0, 1)


class ImageModel(SlotModel):
    """Call it as `model(model.backbone(images))`."""

    def __init__(self, config: ImageModelConfig) -> None:
        super().__init__(config)
        self.config = config
        self.decoder = build_decoder(config, self.target_width, self.backbone.side)

    def forward(self, features: Tensor, start: Tensor | None = None) -> ImageOutput:
        """features: [batch, patch, width], the backbone's output. start: the first slots."""
        target = self.target(features)
        start = self.initial_slots(len(target)) if start is None else start
        grouped = self.grouping(self.encoder(target), start)
        decoded = self.decode(grouped.final.slots, target)
        losses = {"reconstruction": functional.mse_loss(decoded.reconstruction, target)}
        if grouped.quantized is not None:
            losses["quantization"] = grouped.quantized.loss
        return ImageOutput(grouped, decoded, losses)

    def decode(self, slots: Tensor, target: Tensor) -> Decoded:
        reads_target = isinstance(self.decoder, AutoregressiveDecoder)
        return self.decoder(slots, target) if reads_target else self.decoder(slots)


def build_decoder(config: ImageModelConfig, out_width: int, side: int) -> nn.Module:
    sizes = (config.slots.width, out_width, side)
    match config.decoder:
        case Broadcast():
            return BroadcastDecoder(*sizes, **asdict(config.decoder))
        case MLP():
            return MLPDecoder(*sizes, **asdict(config.decoder))
    return AutoregressiveDecoder(*sizes, **asdict(config.decoder))
