"""One image model, which its settings make Slot Attention, DINOSAUR or the top-down model."""

from typing import Any, ClassVar, NamedTuple

from torch import Tensor
from torch.nn import functional

from course_lib.extras import TappedViT, TrainedBlocks
from course_lib.models.config import ImageModelConfig, ViTConfig
from course_lib.models.grouping import GroupingOutput
from course_lib.models.slot_model import SlotModel
from course_lib.nn import DecoderOutput


class ImageOutput(NamedTuple):
    """The slots, the reconstruction and the losses of a batch of images."""

    grouped: GroupingOutput
    decoded: DecoderOutput
    losses: dict[str, Tensor]  # the objective is their sum

    @property
    def bottom_up_slots(self) -> Tensor:
        """All slots of the first pass, [batch * slot, width], for the quantizer's `update`."""
        return self.grouped.bottom_up.slots.flatten(0, 1)


class ImageModel(SlotModel):
    """Groups an image's features into slots, and rebuilds them: `model(model.backbone(images))`."""

    config_class: ClassVar[type] = ImageModelConfig
    config: ImageModelConfig

    def __init__(self, config: ImageModelConfig) -> None:
        super().__init__(config)
        self.decoder = self.build_decoder(self.target_width)
        self.blocks = TrainedBlocks(self.backbone) if isinstance(self.backbone, TappedViT) else None

    def forward(
        self, features: Tensor, start: Tensor | None = None, tokens: Tensor | None = None
    ) -> ImageOutput:
        """features: [batch, patch, width], the backbone's output. start: the initial slots.

        tokens: the backbone's second output, which only a model with trained blocks has.
        """
        target = self.target(features)
        inputs = self.encoder(target if self.blocks is None else self.target(self.blocks(tokens)))
        start = self.initial_slots(len(target)) if start is None else start
        grouped = self.grouping(inputs, start)
        decoded = self.decode(grouped.final.slots, target)
        losses = {"reconstruction": functional.mse_loss(decoded.reconstruction, target)}
        losses |= self.teaching(target, inputs, grouped.final.attention)
        if grouped.quantized is not None:
            losses["quantization"] = grouped.quantized.loss
        return ImageOutput(grouped, decoded, losses)

    def decode(self, slots: Tensor, target: Tensor) -> DecoderOutput:
        """Rebuild the target from the slots."""
        return self.decoder(slots, target)

    def parameter_groups(self, update_rate: float) -> list[dict[str, Any]]:
        """List the "params" that learn at "lr_scale" times the rate. All others take the rate."""
        groups, encoder = super().parameter_groups(update_rate), self.config.encoder
        if self.blocks is not None and isinstance(encoder, ViTConfig):
            groups.append({"params": self.blocks.parameters(), "lr_scale": encoder.block_rate})
        return groups
