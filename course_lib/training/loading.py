"""From a recipe or a run folder to its model and its data."""

from pathlib import Path

import torch
from torch import Tensor

from course_lib.data.layouts import open_train, open_validation
from course_lib.data.scenes import Scenes
from course_lib.data.source import LabelledSource, Source
from course_lib.data.views import Views
from course_lib.errors import CourseError
from course_lib.models.config import ViT
from course_lib.models.image import ImageModel
from course_lib.training.hardware import Hardware
from course_lib.training.recipe import Recipe
from course_lib.training.run_folder import WEIGHTS, RunFolder


def train_source(recipe: Recipe, folder: str | Path | None) -> Source:
    if folder is not None:
        return open_train(Path(folder).expanduser())
    if recipe.data.scenes is None:
        raise CourseError(f"{recipe.name} trains on a dataset: give its folder as the data")
    return Scenes(recipe.data.scenes, "train", recipe.data.train_scenes)


def validation_source(recipe: Recipe, folder: str | Path | None) -> LabelledSource | None:
    """`None` if the data has no labels."""
    if folder is not None:
        return open_validation(Path(folder).expanduser())
    if recipe.data.scenes is None:
        return None
    return Scenes(recipe.data.scenes, "validation", recipe.data.validation_scenes)


def plain_views(recipe: Recipe, source: Source) -> Views:
    """One centre crop of each image, as evaluation sees it."""
    return Views(source, recipe.model.image_size, antialias=recipe.data.antialias)


def first_images(recipe: Recipe, source: Source, count: int) -> Tensor:
    views = plain_views(recipe, source)
    return torch.stack([views[index] for index in range(min(count, len(views)))])


def example_images(recipe: Recipe, folder: str | Path | None, count: int) -> Tensor:
    """uint8 [image, 3, size, size], from the validation split if there is one."""
    source = validation_source(recipe, folder) or train_source(recipe, folder)
    return first_images(recipe, source, count)


def build_model(recipe: Recipe, hardware: Hardware) -> ImageModel:
    """Initialised from the recipe's seed, to the same weights on every device."""
    encoder = recipe.model.encoder
    try:
        with Hardware.choose("cpu").seeded(recipe.seed):
            model = ImageModel(recipe.model)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        if not isinstance(encoder, ViT):
            raise
        hint = " (its first use downloads it)" if isinstance(error, OSError) else ""
        raise CourseError(f"cannot set up the backbone {encoder.name}{hint}: {error}") from error
    return model.to(hardware.device)


def trained_weights(model: ImageModel) -> dict[str, Tensor]:
    """All of the model's state but the frozen backbone, which its name brings back."""
    return {k: v for k, v in model.state_dict().items() if not k.startswith("backbone.")}


def load_weights(model: ImageModel, weights: dict[str, Tensor], file: Path) -> None:
    expected = {key: tensor.shape for key, tensor in trained_weights(model).items()}
    if expected != {key: tensor.shape for key, tensor in weights.items()}:
        raise CourseError(f"{file} does not fit the recipe of its run")
    model.load_state_dict(weights, strict=False)


def load_model(run: str | Path, device: str | None = None) -> ImageModel:
    """A run's model with its latest weights, in evaluation mode."""
    folder = RunFolder(run)
    recipe, weights = folder.recipe(), folder.load(WEIGHTS)
    model = build_model(recipe, Hardware.choose(device))
    load_weights(model, weights, folder.path / WEIGHTS)
    return model.eval()
