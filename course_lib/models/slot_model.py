"""What the image model and the video model share, and the builders that a subclass overrides."""

from dataclasses import asdict
from typing import Any, ClassVar

from torch import Tensor, nn

from course_lib import extras
from course_lib.models import config as configs
from course_lib.models.grouping import Grouping, build_grouping
from course_lib.nn import (
    AutoregressiveDecoder,
    Backbone,
    BroadcastDecoder,
    ConvEncoder,
    Decoder,
    FrozenViT,
    GaussianSlots,
    LearnedSlots,
    MixerDecoder,
    MLPDecoder,
    Pixels,
    Projection,
    VectorQuantizer,
)
from course_lib.nn.backbone import NotPlainViT


class SlotModel(nn.Module):
    """Everything up to the slots: a frozen backbone, an encoder, initial slots and grouping.

    A model is called on its `backbone`'s output and not on images, so that this can be cached.
    """

    config_class: ClassVar[type]  # a subclass with settings of its own names their dataclass
    config: configs.ImageModelConfig | configs.VideoModelConfig

    def __init__(self, config: configs.ImageModelConfig | configs.VideoModelConfig) -> None:
        super().__init__()
        self.config = config
        self.backbone = self.build_backbone()
        self.components, self.smoothing, self.target_width = self.build_target()
        self.encoder = self.build_encoder(self.target_width)
        self.initial_slots = self.build_initial_slots()
        self.grouping = self.build_grouping()

    def target(self, features: Tensor) -> Tensor:
        """Return what the encoder reads and the decoder rebuilds: in the papers, the features."""
        return self.smoothing(self.components(features))

    def teaching(self, target: Tensor, inputs: Tensor, attention: Tensor) -> dict[str, Tensor]:
        """Compute the loss that `model.slots.merging` adds in training, if it is on."""
        if self.merging is None or not self.training:
            return {}
        keys, _ = self.grouping.slot_attention.project(inputs)
        return {"teaching": self.merging.loss(target, keys, attention)}

    def carried(self, slots: Tensor, inputs: Tensor) -> Tensor:
        """Return the slots that a frame starts from: in the papers, always those that are given."""
        if self.merging is None:
            return slots
        return self.merging.renewed(slots, inputs, self.grouping.slot_attention)

    @property
    def merging(self) -> extras.Merging | None:
        """The extra that finds initial slots in the picture, if there is one."""
        return getattr(self.grouping, "merging", None)

    @property
    def quantizer(self) -> VectorQuantizer | None:
        """The quantizer, if there is one, whose `update` the trainer calls after each step."""
        return getattr(self.grouping, "quantizer", None)

    def parameter_groups(self, update_rate: float) -> list[dict[str, Any]]:
        """List the "params" that learn at "lr_scale" times the rate. All others take the rate."""
        # In the papers' recipes `update_rate` is 1, so this group changes nothing.
        attention = getattr(self.grouping, "slot_attention", None)
        return [] if attention is None else [extras.slowed_update(attention, update_rate)]

    def build_backbone(self) -> Backbone:
        """Build the frozen network that turns images into features."""
        encoder = self.config.encoder
        if isinstance(encoder, configs.CNNConfig):
            return Pixels(self.config.image_size)
        arguments = (encoder.name, self.config.image_size, encoder.pretrained)
        if encoder.keys:
            return extras.stop_at_keys(FrozenViT(*arguments, encoder.depth))
        if encoder.trained_blocks:
            return extras.TappedViT(*arguments, encoder.depth, encoder.trained_blocks)
        try:
            return FrozenViT(*arguments, encoder.depth)
        except NotPlainViT:
            if encoder.depth:
                raise
            return extras.FrozenGrid(*arguments)

    def build_target(self) -> tuple[nn.Module, nn.Module, int]:
        """Build the two extras of `target`, or identities, and give the target's width."""
        count = getattr(self.config.encoder, "components", None)
        temperature = getattr(self.config.encoder, "smoothing", None)
        return (
            extras.PrincipalComponents(self.backbone.width, count) if count else nn.Identity(),
            extras.Smoothing(temperature) if temperature else nn.Identity(),
            count or self.backbone.width,
        )

    def build_encoder(self, in_width: int) -> nn.Module:
        """Build the trained layers from [batch, patch, in_width] to the slots' width."""
        encoder, width = self.config.encoder, self.config.slots.width
        if isinstance(encoder, configs.CNNConfig):
            return ConvEncoder(self.config.image_size, width, **asdict(encoder))
        if encoder.residual:
            return extras.ResidualProjection(in_width, encoder.hidden, width, self.target_width)
        return Projection(in_width, encoder.hidden, width)

    def build_initial_slots(self) -> nn.Module:
        """Build the module that gives a batch the slots that it starts from."""
        slots = self.config.slots
        if slots.merging:
            return extras.MergedSlots(slots.count)
        initial = GaussianSlots if slots.initial == "gaussian" else LearnedSlots
        return initial(slots.count, slots.width, slots.initial_scale)

    def build_grouping(self) -> Grouping:
        """Build the module that turns the encoder's output and the initial slots into slots."""
        return build_grouping(self.config.slots, self.config.top_down, self.backbone.side)

    def build_decoder(self, out_width: int) -> Decoder:
        """Build the decoder that predicts `out_width` numbers for each patch."""
        settings = self.config.decoder
        sizes = (self.config.slots.width, out_width, self.backbone.side)
        match settings:
            case configs.AutoregressiveDecoderConfig():
                return AutoregressiveDecoder(*sizes, **asdict(settings))
            case configs.BroadcastDecoderConfig():
                return BroadcastDecoder(*sizes, **asdict(settings))
            case configs.MixerDecoderConfig():
                return MixerDecoder(*sizes, **asdict(settings))
            case configs.MLPDecoderConfig():
                return MLPDecoder(*sizes, **asdict(settings))
        raise TypeError(f"no decoder is known for {settings!r}: override build_decoder")
