"""The settings of the models. Those that are marked as extras are in neither paper.

The defaults are the top-down paper's on COCO for images, and VideoSAUR's on YouTube-VIS for videos.
A part's `kind` is the word that chooses it, as in `model.decoder=mlp` or `model.top_down=on`.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal

from course_lib.settings import (
    BelowOne,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)


@dataclass(frozen=True)
class ViTConfig:
    """Frozen features from a timm model, and a trained per-patch MLP."""

    kind: ClassVar[str] = "vit"
    name: str = "vit_base_patch16_224.dino"
    pretrained: bool = True
    keys: bool = False  # extra: the last block's attention keys, in place of its output
    components: PositiveInt | None = None  # extra: keep this many principal components
    smoothing: PositiveFloat | None = None  # extra: the temperature of `Smoothing`
    hidden: PositiveInt = 768
    residual: bool = False  # extra: the MLP is added to the features, and starts at zero
    trained_blocks: NonNegativeInt = 0  # extra: see `TrainedBlocks`
    block_rate: NonNegativeFloat = 0.1  # their share of the learning rate
    depth: PositiveInt | None = None  # extra: use only this many of the first blocks


@dataclass(frozen=True)
class CNNConfig:
    """Pixels, and a convolutional encoder trained from scratch."""

    kind: ClassVar[str] = "cnn"
    width: PositiveInt = 64
    layers: PositiveInt = 4
    kernel: PositiveInt = 5
    positions: bool = True
    stride: PositiveInt = 1


@dataclass(frozen=True)
class KMeansConfig:
    """An extra: the arguments of `KMeansSlotAttention`, which starts as soft k-means."""

    kind: ClassVar[str] = "on"
    sharpness: PositiveFloat = 1.0
    position_channels: PositiveInt = 32
    position_frequency: PositiveFloat = 3.0
    key_positions: NonNegativeFloat = 2.4
    value_positions: NonNegativeFloat = 0.2


@dataclass(frozen=True)
class MergingConfig:
    """An extra: the arguments of `Merging`, with which slots start from regions, not from noise."""

    kind: ClassVar[str] = "on"
    smoothing: PositiveFloat = 0.2  # of the keys, before they are merged
    teaching: NonNegativeFloat = 3.0  # the weight of its loss
    nearness: NonNegativeFloat = 0.5  # how much that loss prefers regions that lie together


@dataclass(frozen=True)
class SlotsConfig:
    """The slots, where they start, and slot attention."""

    count: PositiveInt = 7
    width: PositiveInt = 256
    mlp_width: PositiveInt | None = 1024
    iterations: PositiveInt = 3
    test_iterations: PositiveInt | None = None  # another number for use after training
    initial: Literal["gaussian", "learned"] = "gaussian"
    initial_scale: PositiveFloat | None = None  # their deviation before training; else about 1
    detach_last: bool = False
    normed_state: bool = False
    kmeans: KMeansConfig | None = None
    heads: PositiveInt = 1  # extra: see `MultiHeadSlotAttention`
    merging: MergingConfig | None = None
    memory: BelowOne = 0.0  # extra: see `remember`


@dataclass(frozen=True)
class TopDownConfig:
    """The top-down pathway. The first four fields are the switches of the paper's Table 6."""

    kind: ClassVar[str] = "on"
    channel: bool = True
    quantize: bool = True
    spatial: bool = True
    shift: bool = True
    codes: PositiveInt = 512
    revive_after: PositiveInt | None = 200
    ema_decay: BelowOne | None = None
    start_neutral: bool = False  # extra: the channel factor starts near 1, not near 0


@dataclass(frozen=True)
class BroadcastDecoderConfig:
    """The arguments of `BroadcastDecoder`."""

    kind: ClassVar[str] = "broadcast"
    width: PositiveInt = 64
    layers: PositiveInt = 5
    upsamplings: NonNegativeInt = 4
    kernel: PositiveInt = 5
    block: PositiveInt = 1
    position_scale: PositiveFloat = 1.0


@dataclass(frozen=True)
class MLPDecoderConfig:
    """The arguments of `MLPDecoder`."""

    kind: ClassVar[str] = "mlp"
    width: PositiveInt = 2048
    layers: PositiveInt = 3
    position_frequency: PositiveFloat | None = None  # start the positions as waves, not as noise


@dataclass(frozen=True)
class AutoregressiveDecoderConfig:
    """The arguments of `AutoregressiveDecoder`."""

    kind: ClassVar[str] = "autoregressive"
    width: PositiveInt = 768
    blocks: PositiveInt = 4
    heads: PositiveInt = 8
    positions: bool = False
    input_masking: BelowOne = 0.0


@dataclass(frozen=True)
class MixerDecoderConfig:
    """The arguments of `MixerDecoder`."""

    kind: ClassVar[str] = "mixer"
    blocks: PositiveInt = 3
    heads: PositiveInt = 4
    width: PositiveInt = 1024
    layers: PositiveInt = 3
    position_frequency: PositiveFloat | None = None


@dataclass(frozen=True)
class ImageModelConfig:
    """Everything that `ImageModel` is built from."""

    image_size: PositiveInt = 224
    encoder: ViTConfig | CNNConfig = ViTConfig()
    slots: SlotsConfig = SlotsConfig()
    top_down: TopDownConfig | None = TopDownConfig()
    decoder: AutoregressiveDecoderConfig | MLPDecoderConfig | BroadcastDecoderConfig = (
        AutoregressiveDecoderConfig()
    )


@dataclass(frozen=True)
class PredictorConfig:
    """The transformer block that carries slots to the next frame."""

    kind: ClassVar[str] = "on"
    heads: PositiveInt = 4
    start_neutral: bool = False  # extra: it starts by changing nothing


@dataclass(frozen=True)
class ObjectivesConfig:
    """A video model's losses. The first four fields are their weights; at 0, a loss has no head."""

    similarity: NonNegativeFloat = 0.1
    reconstruction: NonNegativeFloat = 1.0
    next_frame: NonNegativeFloat = 0.0
    flow: NonNegativeFloat = 0.0
    offset: PositiveInt = 1  # k: how many frames ahead `similarity` and `next_frame` look
    temperature: PositiveFloat = 0.25
    centre_keys: bool = False  # extra: see `MoveTarget`
    radius: PositiveInt | None = None  # extra: predict moves of up to this many patches


@dataclass(frozen=True)
class VideoModelConfig:
    """Everything that `VideoModel` is built from."""

    image_size: PositiveInt = 224
    encoder: ViTConfig = ViTConfig(hidden=1536)
    slots: SlotsConfig = SlotsConfig(
        width=64, mlp_width=None, initial_scale=64**-0.5, normed_state=True
    )
    later_iterations: PositiveInt = 2  # on every frame but the first
    predictor: PredictorConfig | None = PredictorConfig()
    top_down: TopDownConfig | None = None
    decoder: MixerDecoderConfig | MLPDecoderConfig = MixerDecoderConfig()
    objectives: ObjectivesConfig = ObjectivesConfig()
    as_released: bool = False  # see `match_released_code`
    motion_cue: bool = False  # extra: see `MotionCue`
    channel_mixing: NonNegativeFloat = 0.0  # extra: see `ChannelMixing`
