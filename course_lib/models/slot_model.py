"""What the image model and the video model share: everything up to the slots."""

from dataclasses import asdict

from torch import Tensor, nn

from course_lib.models.config import CNN, ImageModelConfig, Slots, TopDown, VideoModelConfig
from course_lib.models.grouping import Grouping
from course_lib.nn.backbone import FrozenViT, Pixels
from course_lib.nn.encoders import ConvEncoder, Projection, ResidualProjection
from course_lib.nn.initial_slots import GaussianSlots, LearnedSlots
from course_lib.nn.kmeans_start import KMeansSlotAttention
from course_lib.nn.modulation import Modulator
from course_lib.nn.principal_components import PrincipalComponents
from course_lib.nn.quantizer import VectorQuantizer
from course_lib.nn.slot_attention import SlotAttention
from course_lib.nn.smoothing import smooth


class SlotModel(nn.Module):
    """A model takes its `backbone`'s output, not images: the frozen part is apart, to be cached."""

    backbone: FrozenViT | Pixels
    encoder: ConvEncoder | Projection

    def __init__(self, config: ImageModelConfig | VideoModelConfig, cue_width: int = 0) -> None:
        """cue_width: of anything that the encoder reads beside the features."""
        super().__init__()
        encoder, slots = config.encoder, config.slots
        self.components: PrincipalComponents | None = None
        self.smoothing = None if isinstance(encoder, CNN) else encoder.smoothing
        if isinstance(encoder, CNN):
            self.backbone = Pixels(config.image_size)
            self.target_width = self.backbone.width
            self.encoder = ConvEncoder(config.image_size, slots.width, **asdict(encoder))
        else:
            self.backbone = FrozenViT(
                encoder.name, config.image_size, encoder.pretrained, encoder.keys
            )
            self.target_width = encoder.components or self.backbone.width
            if encoder.components:
                self.components = PrincipalComponents(self.backbone.width, encoder.components)
            sizes = (self.target_width + cue_width, encoder.hidden, slots.width)
            self.encoder = (
                ResidualProjection(*sizes, self.target_width)
                if encoder.residual
                else Projection(*sizes)
            )

        initial = GaussianSlots if slots.initial == "gaussian" else LearnedSlots
        self.initial_slots = initial(slots.count, slots.width, slots.initial_scale)
        self.grouping = build_grouping(slots, config.top_down, self.backbone.side)

    def target(self, features: Tensor) -> Tensor:
        """The features as the encoder reads them and the decoder rebuilds them."""
        target = features if self.components is None else self.components(features)
        return target if self.smoothing is None else smooth(target, self.smoothing)


def build_grouping(slots: Slots, top_down: TopDown | None, side: int) -> Grouping:
    sizes = (slots.width, slots.mlp_width, slots.iterations, slots.detach_last, slots.normed_state)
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
