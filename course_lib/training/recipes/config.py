"""A recipe: everything that decides the result of a run, but for the data folder."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Literal

from course_lib.errors import CourseError
from course_lib.models.config import (
    AutoregressiveDecoderConfig,
    BroadcastDecoderConfig,
    CNNConfig,
    ImageModelConfig,
    MixerDecoderConfig,
    SlotsConfig,
    VideoModelConfig,
    ViTConfig,
)
from course_lib.settings import (
    BelowOne,
    Bounds,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    assign,
)

Masks = Literal["decoder", "slot_attention"]


@dataclass(frozen=True)
class DataConfig:
    """How many scenes are generated, and how samples are transformed."""

    train_scenes: PositiveInt = 4000
    validation_scenes: PositiveInt = 500
    crop: Literal["centre", "random"] = "centre"
    flip: bool = False
    antialias: bool = True
    cache: bool = True


@dataclass(frozen=True)
class ImageDataConfig(DataConfig):
    """The data of an image recipe."""

    scenes: Literal["shapes", "things", "beads"] | None = None  # generated without a folder
    split_validation: bool = False  # without COCO's training set, use most of its validation set


@dataclass(frozen=True)
class VideoDataConfig(DataConfig):
    """The data of a video recipe, and how clips are cut from it."""

    scenes: Literal["moving", "look-alike", "traffic"] | None = None
    scene_frames: PositiveInt = 8
    camera_motion: bool = False
    clip_frames: PositiveInt = 4
    clip_stride: PositiveInt = 4  # a clip starts at a multiple of this


@dataclass(frozen=True)
class OptimiserConfig:
    """The optimiser, and its rate: a linear warm-up, and then half of it every `half_life` steps.

    Without a `half_life` the rate falls along a cosine, to zero at the last step, after it has
    stayed at its peak for the share `hold` of the steps that follow the warm-up.
    """

    batch_size: PositiveInt = 64
    learning_rate: NonNegativeFloat = 4e-4
    warmup_steps: NonNegativeInt = 10_000
    half_life: PositiveInt | None = 100_000
    decay_from_start: bool = False  # the rate halves during the warm-up too
    clip_norm: PositiveFloat | None = 1.0
    beta2: BelowOne = 0.999
    update_rate: NonNegativeFloat = 1.0  # extra: the rate's share for values, GRU, MLP, predictor
    name: Literal["adam", "muon"] = "adam"  # Muon takes the weight matrices, and Adam the rest
    weight_decay: NonNegativeFloat = 0.0  # decoupled, and of the weight matrices only
    hold: BelowOne = 0.0


@dataclass(frozen=True)
class EvaluationConfig:
    """Which masks are scored, and at what size. k-means is given the same work after training."""

    masks: Masks = "decoder"
    mask_size: PositiveInt = 320
    follow_edges: bool = False  # extra: see `course_lib.extras.edges`
    image_size: PositiveInt | None = None  # extra: a finer grid of patches than in training
    frame_step: PositiveInt = 1  # extra, for videos: see `encode_every`


@dataclass(frozen=True)
class ImageEvaluationConfig(EvaluationConfig):
    """Adds what only separate images can have."""

    restarts: PositiveInt = 1  # extra: see `course_lib.extras.restarts`


@dataclass(frozen=True)
class RunConfig:
    """What the `Trainer` needs of a recipe."""

    name: str
    steps: PositiveInt
    seed: Annotated[int, Bounds(ge=0, lt=2**63)] = 0
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    optimiser: OptimiserConfig = OptimiserConfig()


@dataclass(frozen=True)
class ImageRecipe(RunConfig):
    """Everything that decides the result of training an image model, but for the data."""

    medium: ClassVar[str] = "image"
    evaluation: ImageEvaluationConfig = ImageEvaluationConfig()
    data: ImageDataConfig = ImageDataConfig()
    model: ImageModelConfig = ImageModelConfig()

    def check(self) -> None:
        """Refuse settings that are each valid but can't work together."""
        model, decoder = self.model, self.model.decoder
        check_slots(model.encoder, model.slots)
        if isinstance(decoder, AutoregressiveDecoderConfig) and decoder.width % decoder.heads:
            raise CourseError("model.decoder.width must be a multiple of model.decoder.heads")
        if isinstance(vit := model.encoder, ViTConfig) and vit.trained_blocks and vit.keys:
            raise CourseError("model.encoder.trained_blocks needs model.encoder.keys=false")
        if self.evaluation.image_size and isinstance(model.encoder, CNNConfig):
            raise CourseError("evaluation.image_size needs a ViT; set it to none")
        if isinstance(decoder, BroadcastDecoderConfig):
            growth = decoder.block * 2**decoder.upsamplings
            if isinstance(model.encoder, ViTConfig) and growth > 1:
                raise CourseError(
                    "model.decoder.upsamplings must be 0 on a ViT's features, and its block 1"
                )
            if model.image_size % growth or decoder.upsamplings > decoder.layers:
                raise CourseError(
                    "model.decoder.upsamplings must be at most model.decoder.layers, and 2 to "
                    "that power, times model.decoder.block, must divide model.image_size"
                )
        if isinstance(model.encoder, CNNConfig) and model.encoder.stride > 1:
            if model.image_size % model.encoder.stride:
                raise CourseError("model.encoder.stride must divide model.image_size")
            if model.slots.kmeans or self.evaluation.restarts > 1:  # they work pixel by pixel
                raise CourseError(
                    "model.encoder.stride must be 1 with model.slots.kmeans or evaluation.restarts"
                )
        for key, part in (("encoder", model.encoder), ("decoder", decoder)):
            if isinstance(part, CNNConfig | BroadcastDecoderConfig) and part.kernel % 2 == 0:
                raise CourseError(f"model.{key}.kernel must be odd")


@dataclass(frozen=True)
class VideoRecipe(RunConfig):
    """Everything that decides the result of training a video model, but for the data."""

    medium: ClassVar[str] = "video"
    evaluation: EvaluationConfig = EvaluationConfig()
    data: VideoDataConfig = VideoDataConfig()
    model: VideoModelConfig = VideoModelConfig()

    def check(self) -> None:
        """Refuse settings that are each valid but can't work together."""
        model, goals, frames = self.model, self.model.objectives, self.data.clip_frames
        check_slots(model.encoder, model.slots)
        if model.encoder.trained_blocks:
            raise CourseError("model.encoder.trained_blocks is for image recipes only")
        if not (goals.similarity or goals.reconstruction or goals.next_frame or goals.flow):
            raise CourseError("every weight of model.objectives is 0, so there is nothing to learn")
        if (goals.similarity or goals.next_frame) and frames <= goals.offset:
            raise CourseError(
                f"a clip of {frames} (data.clip_frames) has no two frames that are "
                f"{goals.offset} apart (model.objectives.offset)"
            )
        if self.evaluation.image_size and goals.similarity and not goals.radius:
            raise CourseError(
                "evaluation.image_size needs model.objectives.radius, since the similarity loss "
                "otherwise has one output for each patch of the grid that it was trained on"
            )
        if model.as_released and model.predictor and model.predictor.start_neutral:
            raise CourseError("model.predictor.start_neutral needs model.as_released=false")
        decoder = model.decoder if isinstance(model.decoder, MixerDecoderConfig) else None
        for key, part in (("predictor", model.predictor), ("decoder", decoder)):
            if part is not None and model.slots.width % part.heads:
                raise CourseError(f"model.slots.width must be a multiple of model.{key}.heads")


Recipe = ImageRecipe | VideoRecipe
DEFAULTS: dict[str, Recipe] = {"image": ImageRecipe("", 1), "video": VideoRecipe("", 1)}


def with_own_settings(recipe: Recipe, build: object) -> Recipe:
    """Give the recipe the further settings that a model class declares as its `config_class`."""
    model_class = getattr(build, "func", build)  # of a `partial`
    config_class: Any = getattr(model_class, "config_class", object)
    if isinstance(recipe.model, config_class):
        return recipe
    if not issubclass(config_class, type(recipe.model)):
        raise CourseError(
            f"a {recipe.medium} recipe needs a model whose config_class is "
            f"{type(recipe.model).__name__} or a subclass of it, not {config_class.__name__}"
        )
    shared: dict[str, Any] = {
        field.name: getattr(recipe.model, field.name) for field in fields(recipe.model)
    }
    changes: dict[str, Any] = {"model": config_class(**shared)}
    return replace(recipe, **changes)


def after_training(recipe: Recipe) -> Recipe:
    """Give the recipe the input size at which its model is scored and used."""
    size = recipe.evaluation.image_size
    return assign(recipe, {"model.image_size": size}) if size else recipe


def check_slots(encoder: ViTConfig | CNNConfig, slots: SlotsConfig) -> None:
    """Refuse extras that don't fit into the slots' width."""
    residual = encoder if isinstance(encoder, ViTConfig) and encoder.residual else None
    if residual and not (residual.components and residual.components <= slots.width):
        raise CourseError(
            "model.encoder.residual needs model.encoder.components of at most model.slots.width"
        )
    if slots.merging and (isinstance(encoder, CNNConfig) or slots.initial == "learned"):
        raise CourseError(
            "model.slots.merging compares all pairs of patches to find the initial slots, so it "
            "needs model.encoder=vit, and can't go with model.slots.initial=learned"
        )
    if slots.width % slots.heads:
        raise CourseError("model.slots.width must be a multiple of model.slots.heads")
    if slots.kmeans and slots.heads > 1:
        raise CourseError("model.slots.kmeans needs model.slots.heads=1")
    if slots.kmeans and slots.kmeans.position_channels >= slots.width:
        raise CourseError("model.slots.kmeans.position_channels must be below model.slots.width")
