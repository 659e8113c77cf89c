"""The settings of the models.

The defaults are the top-down paper's on COCO for images, and VideoSAUR's on YouTube-VIS for videos.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal


@dataclass(frozen=True)
class ViT:
    """Frozen features from a timm model, and a trained per-patch MLP."""

    kind: ClassVar[str] = "vit"
    name: str = "vit_base_patch16_224.dino"
    pretrained: bool = True
    keys: bool = False  # the last block's attention keys, in place of its output
    components: int | None = None  # reduce the features to this many principal components
    smoothing: float | None = None  # the temperature of `course_lib.nn.smoothing`
    hidden: int = 768
    residual: bool = False  # the MLP is added to the features, and starts at zero


@dataclass(frozen=True)
class CNN:
    """Pixels, and a convolutional encoder trained from scratch."""

    kind: ClassVar[str] = "cnn"
    width: int = 64
    layers: int = 4
    kernel: int = 5
    positions: bool = True


@dataclass(frozen=True)
class KMeans:
    """Start slot attention as soft k-means; see `course_lib.nn.kmeans_start`."""

    kind: ClassVar[str] = "on"
    sharpness: float = 1.0
    position_channels: int = 32
    position_frequency: float = 3.0
    key_positions: float = 2.4
    value_positions: float = 0.2


@dataclass(frozen=True)
class Slots:
    count: int = 7
    width: int = 256
    mlp_width: int | None = 1024
    iterations: int = 3
    test_iterations: int | None = None  # another number for use after training
    initial: Literal["gaussian", "learned"] = "gaussian"
    initial_scale: float | None = None  # their deviation before training; else about 1
    detach_last: bool = False
    normed_state: bool = False
    kmeans: KMeans | None = None


@dataclass(frozen=True)
class TopDown:
    """The first four fields are the switches of the paper's Table 6."""

    kind: ClassVar[str] = "on"
    channel: bool = True
    quantize: bool = True
    spatial: bool = True
    shift: bool = True
    codes: int = 512
    revive_after: int | None = 200
    ema_decay: float | None = None
    start_neutral: bool = False  # the channel factor starts near 1, not near 0


@dataclass(frozen=True)
class Broadcast:
    kind: ClassVar[str] = "broadcast"
    width: int = 64
    layers: int = 5
    upsamplings: int = 4
    kernel: int = 5


@dataclass(frozen=True)
class MLP:
    kind: ClassVar[str] = "mlp"
    width: int = 2048
    layers: int = 3
    position_frequency: float | None = None  # start the positions as waves, not as noise


@dataclass(frozen=True)
class Autoregressive:
    kind: ClassVar[str] = "autoregressive"
    width: int = 768
    blocks: int = 4
    heads: int = 8
    positions: bool = False
    input_masking: float = 0.0


@dataclass(frozen=True)
class ImageModelConfig:
    image_size: int = 224
    encoder: ViT | CNN = ViT()
    slots: Slots = Slots()
    top_down: TopDown | None = TopDown()
    decoder: Autoregressive | MLP | Broadcast = Autoregressive()


@dataclass(frozen=True)
class Mixer:
    kind: ClassVar[str] = "mixer"
    blocks: int = 3
    heads: int = 4
    width: int = 1024
    layers: int = 3
    position_frequency: float | None = None


@dataclass(frozen=True)
class Predictor:
    kind: ClassVar[str] = "on"
    heads: int = 4
    start_neutral: bool = False  # it starts by changing nothing


@dataclass(frozen=True)
class Objectives:
    """The first four fields are the weights of the losses. At 0, a loss has no head."""

    similarity: float = 0.1
    reconstruction: float = 1.0
    next_frame: float = 0.0
    flow: float = 0.0
    offset: int = 1  # k: how many frames ahead `similarity` and `next_frame` look
    temperature: float = 0.25
    centre_keys: bool = False
    radius: int | None = None  # predict moves of up to this many patches, not one logit per patch


@dataclass(frozen=True)
class VideoModelConfig:
    image_size: int = 224
    encoder: ViT = ViT(hidden=1536)
    slots: Slots = Slots(width=64, mlp_width=None, initial_scale=64**-0.5, normed_state=True)
    later_iterations: int = 2  # on every frame but the first
    predictor: Predictor | None = Predictor()
    top_down: TopDown | None = None
    decoder: Mixer | MLP = Mixer()
    objectives: Objectives = Objectives()
    motion_cue: bool = False  # see `course_lib.nn.motion_cue`
    channel_mixing: float = 0.0  # see `course_lib.nn.channel_mixing`
