"""A recipe: everything that decides the result of a run, but for the data folder."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from course_lib.errors import CourseError
from course_lib.models.config import (
    CNN,
    Autoregressive,
    Broadcast,
    ImageModelConfig,
    Mixer,
    Slots,
    VideoModelConfig,
    ViT,
)

Masks = Literal["decoder", "slot_attention"]


@dataclass(frozen=True)
class Data:
    train_scenes: int = 4000
    validation_scenes: int = 500
    crop: Literal["centre", "random"] = "centre"
    flip: bool = False
    antialias: bool = True
    cache: bool = True


@dataclass(frozen=True)
class ImageData(Data):
    scenes: Literal["shapes", "things"] | None = None  # generated when no folder is given
    split_validation: bool = False  # without COCO's training set, use most of its validation set


@dataclass(frozen=True)
class VideoData(Data):
    scenes: Literal["moving", "look-alike"] | None = None
    scene_frames: int = 8
    camera_motion: bool = False
    clip_frames: int = 4
    clip_stride: int = 4  # a clip starts at a multiple of this


@dataclass(frozen=True)
class Optimiser:
    """Adam. After a linear warm-up the rate halves every `half_life` steps.

    Without a `half_life` it falls along a cosine, to zero at the last step.
    """

    batch_size: int = 64
    learning_rate: float = 4e-4
    warmup_steps: int = 10_000
    half_life: int | None = 100_000
    decay_from_start: bool = False  # the rate halves during the warm-up too
    clip_norm: float | None = 1.0
    beta2: float = 0.999
    update_rate: float = 1.0  # the share of the rate for the values, GRU, MLP and predictor


@dataclass(frozen=True)
class Protocol:
    masks: Masks = "decoder"
    mask_size: int = 320


@dataclass(frozen=True)
class ImageProtocol(Protocol):
    """Work after training that the papers don't do. k-means is given the same."""

    image_size: int | None = None  # a finer grid of patches than in training
    restarts: int = 1  # see `course_lib.training.restarts`
    follow_edges: bool = False  # see `course_lib.training.edges`


@dataclass(frozen=True)
class Run:
    name: str
    steps: int
    seed: int = 0
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    optimiser: Optimiser = Optimiser()


@dataclass(frozen=True)
class ImageRecipe(Run):
    medium: ClassVar[str] = "image"
    evaluation: ImageProtocol = ImageProtocol()
    data: ImageData = ImageData()
    model: ImageModelConfig = ImageModelConfig()

    def check(self) -> None:
        """Refuse settings that are each valid but can't work together."""
        model, decoder = self.model, self.model.decoder
        check_slots(model.encoder, model.slots)
        if isinstance(decoder, Autoregressive) and decoder.width % decoder.heads:
            raise CourseError("model.decoder.width must be a multiple of model.decoder.heads")
        if self.evaluation.image_size and isinstance(model.encoder, CNN):
            raise CourseError("evaluation.image_size needs a ViT; set it to none")
        if isinstance(decoder, Broadcast):
            if isinstance(model.encoder, ViT) and decoder.upsamplings:
                raise CourseError("model.decoder.upsamplings must be 0 on a ViT's features")
            if model.image_size % 2**decoder.upsamplings or decoder.upsamplings > decoder.layers:
                raise CourseError(
                    "model.decoder.upsamplings must be at most model.decoder.layers, "
                    "and 2 to that power must divide model.image_size"
                )
        for key, part in (("encoder", model.encoder), ("decoder", decoder)):
            if isinstance(part, CNN | Broadcast) and part.kernel % 2 == 0:
                raise CourseError(f"model.{key}.kernel must be odd")


@dataclass(frozen=True)
class VideoRecipe(Run):
    medium: ClassVar[str] = "video"
    evaluation: Protocol = Protocol()
    data: VideoData = VideoData()
    model: VideoModelConfig = VideoModelConfig()

    def check(self) -> None:
        """Refuse settings that are each valid but can't work together."""
        model, goals, frames = self.model, self.model.objectives, self.data.clip_frames
        check_slots(model.encoder, model.slots)
        if not (goals.similarity or goals.reconstruction or goals.next_frame or goals.flow):
            raise CourseError("every weight of model.objectives is 0, so there is nothing to learn")
        if (goals.similarity or goals.next_frame) and frames <= goals.offset:
            raise CourseError(
                f"a clip of {frames} (data.clip_frames) has no two frames that are "
                f"{goals.offset} apart (model.objectives.offset)"
            )
        decoder = model.decoder if isinstance(model.decoder, Mixer) else None
        for key, part in (("predictor", model.predictor), ("decoder", decoder)):
            if part is not None and model.slots.width % part.heads:
                raise CourseError(f"model.slots.width must be a multiple of model.{key}.heads")


Recipe = ImageRecipe | VideoRecipe


def after_training(recipe: Recipe) -> Recipe:
    """With the input size at which its model is scored and used."""
    if isinstance(recipe, ImageRecipe) and recipe.evaluation.image_size:
        return replace(recipe, model=replace(recipe.model, image_size=recipe.evaluation.image_size))
    return recipe


def check_slots(encoder: ViT | CNN, slots: Slots) -> None:
    residual = encoder if isinstance(encoder, ViT) and encoder.residual else None
    if residual and not (residual.components and residual.components <= slots.width):
        raise CourseError(
            "model.encoder.residual needs model.encoder.components of at most model.slots.width"
        )
    if slots.kmeans and slots.kmeans.position_channels >= slots.width:
        raise CourseError("model.slots.kmeans.position_channels must be below model.slots.width")
