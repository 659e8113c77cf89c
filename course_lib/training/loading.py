"""From a recipe or a run folder to its model, with checks that it is the model that was trained."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from course_lib.errors import CourseError
from course_lib.models.image import ImageModel
from course_lib.models.video import VideoModel
from course_lib.nn.backbone import BackboneError
from course_lib.settings import as_words, changed_settings
from course_lib.training.hardware import Hardware
from course_lib.training.recipes.config import Recipe, VideoRecipe, after_training
from course_lib.training.run_folder import WEIGHTS, ModelRecord, RunFolder

Model = ImageModel | VideoModel
Build = Callable[[Any], Model]  # from `recipe.model` to a model: a subclass of your own, say
BACKBONE_KEYS = {"model.encoder.name", "model.encoder.pretrained", "model.encoder.depth"}
NO_WEIGHTS = (
    "this needs the weights of the backbone {name}, which are downloaded from huggingface.co at "
    "first use and could not be. Connect to the internet and try again; or, on a machine that is "
    "online, run `hf download timm/{name}` and copy its ~/.cache/huggingface to this one."
)


def build_model(recipe: Recipe, hardware: Hardware, build: Build | None = None) -> Model:
    """Build the recipe's model from its seed, with the same weights on every device."""
    usual = VideoModel if isinstance(recipe, VideoRecipe) else ImageModel
    try:
        with Hardware.choose("cpu").seeded(recipe.seed):
            model = (build or usual)(recipe.model)  # type: ignore[arg-type]
    except BackboneError as error:
        name, cause = error.args
        if isinstance(cause, OSError) and ":" not in name:  # such as local-dir:PATH
            raise CourseError(f"{NO_WEIGHTS.format(name=name)} ({cause})") from error
        raise CourseError(f"cannot set up the backbone {name}: {cause}") from error
    if not isinstance(model, usual):
        raise CourseError(f"{recipe.name} needs a {usual.__name__}, not a {type(model).__name__}")
    if model.config.image_size != recipe.model.image_size:
        raise CourseError(
            f"`build` made a model for {model.config.image_size} px from settings that say "
            f"{recipe.model.image_size} px"
        )
    return model.to(hardware.device)


def backbone_checksum(backbone: nn.Module) -> float:
    """Sum a backbone's weights. Unlike a hash, this can be compared up to rounding.

    Position codes are left out, because they are resampled to the size of the input.
    """
    tensors = (x for name, x in backbone.state_dict().items() if "pos_embed" not in name)
    return math.fsum(float(tensor.cpu().sum(dtype=torch.float64)) for tensor in tensors)


@lru_cache(maxsize=1)
def backbone_identity(backbone: nn.Module) -> str:
    """Describe a backbone so that two with the same description give the same features."""
    return f"{hash(repr(backbone))} {backbone_checksum(backbone)}"


def model_record(model: Model) -> ModelRecord:
    """Note what a run must be loaded with, beside its recipe and weights."""
    name = f"{type(model).__module__}:{type(model).__qualname__}"
    return ModelRecord(name, backbone_checksum(model.backbone))


def require_same_model(
    run: RunFolder, model: Model, backbone: bool = True, changed: Sequence[str] = ()
) -> None:
    """Refuse a model of another class, or with another backbone, than the run was trained with.

    changed: the settings of the backbone that the user has changed.
    """
    if (stored := run.model_record()) is None:
        return
    own = model_record(model)
    modules, classes = zip(*(each.class_name.split(":") for each in (stored, own)), strict=True)
    # A class in a script or notebook is in `__main__`, and may be imported from its file later.
    if len(set(classes)) > 1 or (len(set(modules)) > 1 and "__main__" not in modules):
        raise run.wrong_class(own.class_name)
    if backbone and not math.isclose(stored.backbone_checksum, own.backbone_checksum, abs_tol=1e-4):
        if changed:
            raise CourseError(f"{changed[0]} can't change: {run.path} fits only its own backbone")
        raise CourseError(
            f"the backbone's weights are no longer those that {run.path} was trained with. A run "
            "doesn't store its backbone, so put the earlier weights back, or train a new run."
        )


def model_for_training(run: RunFolder, recipe: Recipe, hardware: Hardware) -> Model:
    """Build a run's model, and refuse one that could not be trained, or not be loaded again."""
    model = build_model(recipe, hardware, run.build)
    require_same_model(run, model)
    if unfrozen := [name for name, p in model.backbone.named_parameters() if p.requires_grad]:
        raise CourseError(
            f"backbone.{unfrozen[0]} requires a gradient, but a backbone is neither trained nor "
            "saved. Freeze it with requires_grad_(False), and put trained layers in the encoder, "
            "or set model.encoder.trained_blocks."
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise CourseError("every weight of this model is frozen, so there is nothing to train")
    if type(model) in (ImageModel, VideoModel) and model.config != recipe.model:
        changes = ", ".join(f"model.{key}" for key in changed_settings(model.config, recipe.model))
        raise CourseError(f"`build` made a model with other settings than the recipe's: {changes}")
    size, patch = (
        after_training(recipe).model.image_size,
        recipe.model.image_size // model.backbone.side,
    )
    if size != recipe.model.image_size and size % patch:
        raise CourseError(f"evaluation.image_size={size} is no multiple of {patch} px patches")
    return model


def trained_weights(model: nn.Module) -> dict[str, Tensor]:
    """Collect all of a model's state but the frozen backbone, which its name brings back."""
    return {k: v for k, v in model.state_dict().items() if not k.startswith("backbone.")}


def load_weights(
    model: nn.Module, weights: dict[str, Tensor], file: Path, cause: str = "these settings"
) -> None:
    """Load `trained_weights` that were read from `file`, or refuse them if any doesn't fit."""
    expected = {key: tensor.shape for key, tensor in trained_weights(model).items()}
    if misfits := expected.items() ^ {key: tensor.shape for key, tensor in weights.items()}.items():
        raise CourseError(
            f"{file} does not fit the {type(model).__name__} with {cause}: "
            f"its weight {min(misfits)[0]} is missing, spare or of another shape"
        )
    model.load_state_dict(weights, strict=False)


def resampled(code: Tensor, side: int) -> Tensor:
    """Interpolate a position code [patch, width] to a grid of another size."""
    grid = code.T.unflatten(1, (math.isqrt(len(code)), -1))[None]
    return functional.interpolate(grid, side, mode="bicubic", align_corners=True)[0].flatten(1).T


def restore_model(run: RunFolder, recipe: Recipe, hardware: Hardware) -> Model:
    """Load a run's model for its own recipe, or for the same with another input size."""
    weights = run.weights()
    return with_weights(build_model(recipe, hardware, run.build), weights, run).eval()


def with_weights(model: Model, weights: dict[str, Tensor], run: RunFolder) -> Model:
    """Put a run's weights into a model, whose input may have another size."""
    changed = changed_settings(model.config, run.recipe().model)
    changes = {f"model.{key}": value for key, value in changed.items()}
    resized = "model.image_size" in changes
    # A backbone that has random weights draws other ones at another size.
    compared = not resized or getattr(model.config.encoder, "pretrained", True)
    require_same_model(run, model, compared, sorted(changes.keys() & BACKBONE_KEYS))
    if resized:
        codes = [key for key in weights if key.endswith(".positions")]
        weights = weights | {key: resampled(weights[key], model.backbone.side) for key in codes}
    load_weights(model, weights, run.path / WEIGHTS, as_words(changes) or "these settings")
    return model


def load_model(run: str | Path, device: str | None = None, build: Build | None = None) -> Model:
    """Load a run's or a shipped checkpoint's model, with its latest weights, in evaluation mode.

    build: the model class that the run was trained with, if that was your own.
    """
    folder = RunFolder.find(run, build)
    return restore_model(folder, folder.recipe(), Hardware.choose(device))
