"""A recipe: everything that decides the result of a run, but for the data folder."""

from dataclasses import dataclass
from typing import Literal

from course_lib.errors import CourseError
from course_lib.models.config import CNN, Autoregressive, Broadcast, ImageModelConfig, ViT

Masks = Literal["decoder", "slot_attention"]


@dataclass(frozen=True)
class Data:
    scenes: Literal["shapes", "things"] | None = None  # generated when no folder is given
    train_scenes: int = 4000
    validation_scenes: int = 500
    crop: Literal["centre", "random"] = "centre"
    flip: bool = False
    antialias: bool = True
    cache: bool = True


@dataclass(frozen=True)
class Optimiser:
    """Adam. After a linear warm-up the rate halves every `half_life` steps.

    Without a `half_life` it falls along a cosine, to zero at the last step.
    """

    batch_size: int = 64
    learning_rate: float = 4e-4
    warmup_steps: int = 10_000
    half_life: int | None = 100_000
    clip_norm: float | None = 1.0
    beta2: float = 0.999
    update_rate: float = 1.0  # the share of the rate for slot attention's values, GRU and MLP


@dataclass(frozen=True)
class Protocol:
    masks: Masks = "decoder"
    mask_size: int = 320


@dataclass(frozen=True)
class Recipe:
    name: str
    steps: int
    seed: int = 0
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    data: Data = Data()
    model: ImageModelConfig = ImageModelConfig()
    optimiser: Optimiser = Optimiser()
    evaluation: Protocol = Protocol()

    def check(self) -> None:
        """Refuse settings that are each valid but can't work together."""
        model, decoder = self.model, self.model.decoder
        if isinstance(decoder, Autoregressive) and decoder.width % decoder.heads:
            raise CourseError("model.decoder.width must be a multiple of model.decoder.heads")
        if isinstance(decoder, Broadcast):
            if isinstance(model.encoder, ViT) and decoder.upsamplings:
                raise CourseError("model.decoder.upsamplings must be 0 on a ViT's features")
            if model.image_size % 2**decoder.upsamplings or decoder.upsamplings > decoder.layers:
                raise CourseError(
                    "model.decoder.upsamplings must be at most model.decoder.layers, "
                    "and 2 to that power must divide model.image_size"
                )
        if model.slots.kmeans and model.slots.kmeans.position_channels >= model.slots.width:
            raise CourseError(
                "model.slots.kmeans.position_channels must be below model.slots.width"
            )
        for key, part in (("encoder", model.encoder), ("decoder", decoder)):
            if isinstance(part, CNN | Broadcast) and part.kernel % 2 == 0:
                raise CourseError(f"model.{key}.kernel must be odd")
