"""From a recipe and a user's `data` to the datasets that a run trains on and is scored on."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from course_lib.data.dataset import (
    Dataset,
    FlowVideoDataset,
    ImageDataset,
    LabelledImageDataset,
    LabelledVideoDataset,
    ReadOptions,
    VideoDataset,
    as_folder,
)
from course_lib.data.datasets import layouts
from course_lib.data.datasets.file_dataset import ImageFiles
from course_lib.data.datasets.in_memory import as_image_dataset
from course_lib.data.scenes import MovingScenes, Scenes, Split
from course_lib.data.transforms import TransformedClips, TransformedImages, square_view
from course_lib.errors import CourseError
from course_lib.training.monitor import Monitor
from course_lib.training.recipes.config import Recipe, VideoDataConfig, VideoRecipe

Data = Any  # a folder; a `Dataset`, or a sequence of images; or `None` for generated scenes


def generated(recipe: Recipe, split: Split) -> Scenes | MovingScenes | None:
    """Make the recipe's generated scenes, if it has any."""
    data = recipe.data
    count = data.train_scenes if split == "train" else data.validation_scenes
    if data.scenes is None:
        return None
    if isinstance(data, VideoDataConfig):
        return MovingScenes(data.scenes, split, count, data.scene_frames, data.camera_motion)
    return Scenes(data.scenes, split, count)


def read_options(recipe: Recipe, monitor: Monitor | None) -> ReadOptions:
    """Collect what a dataset's reader has to know of the recipe."""
    monitor = monitor or Monitor()
    common = ReadOptions(recipe.model.image_size, say=monitor.say, progress=monitor.progress)
    if isinstance(recipe, VideoRecipe):
        flow = bool(recipe.model.objectives.flow)
        return replace(common, clip_frames=recipe.data.clip_frames, flow=flow)
    return replace(common, split_validation=recipe.data.split_validation)


def given_dataset(recipe: Recipe, data: Data) -> ImageDataset | VideoDataset:
    """Check that a user's dataset object suits the recipe, and give it the library's interface."""
    if recipe.medium == "image" and not isinstance(data, Dataset):
        data = as_image_dataset(data)
    needed = VideoDataset if recipe.medium == "video" else ImageDataset
    if not isinstance(data, needed):
        raise CourseError(
            f"{recipe.name} needs a folder or a {needed.__name__}, not {type(data).__name__}"
        )
    if not len(data):
        raise CourseError(f"the dataset {data.name} is empty")
    return data


def train_dataset(
    recipe: Recipe, data: Data, monitor: Monitor | None = None
) -> ImageDataset | VideoDataset:
    """Open the data that the recipe trains on."""
    dataset: ImageDataset | VideoDataset | None
    if data is None:
        if (dataset := generated(recipe, "train")) is None:
            raise CourseError(f"{recipe.name} trains on a dataset: give its folder as the data")
    elif (folder := as_folder(data)) is None:
        dataset = given_dataset(recipe, data)
    else:
        opener = layouts.open_train_videos if recipe.medium == "video" else layouts.open_train
        dataset = opener(folder, read_options(recipe, monitor))
    needs_flow = isinstance(recipe, VideoRecipe) and recipe.model.objectives.flow
    if needs_flow and not isinstance(dataset, FlowVideoDataset):
        name = as_folder(data) or dataset.name
        raise CourseError(f"{name} has no optical flow, so model.objectives.flow must be 0")
    return dataset


def validation_dataset(
    recipe: Recipe, data: Data, monitor: Monitor | None = None
) -> LabelledImageDataset | LabelledVideoDataset | None:
    """Open the data that the recipe is scored on, or return `None` if it has no labels."""
    if data is None:
        return generated(recipe, "validation")
    if (folder := as_folder(data)) is None:
        dataset = given_dataset(recipe, data)
        return dataset if isinstance(dataset, LabelledImageDataset | LabelledVideoDataset) else None
    opener = layouts.open_validation_videos if recipe.medium == "video" else layouts.open_validation
    return opener(folder, read_options(recipe, monitor))


def scored_dataset(
    recipe: Recipe, data: Data, monitor: Monitor | None = None
) -> LabelledImageDataset | LabelledVideoDataset | None:
    """Open the `validation_dataset`, which for an image model may also be one of videos."""
    if recipe.medium == "image" and isinstance(data, LabelledVideoDataset):
        return data
    if recipe.medium == "image" and (folder := as_folder(data)) and layouts.is_of_videos(folder):
        return layouts.open_validation_videos(folder, read_options(recipe, monitor))
    return validation_dataset(recipe, data, monitor)


def usable_validation(
    recipe: Recipe, data: Data, monitor: Monitor, check: bool = False
) -> LabelledImageDataset | LabelledVideoDataset | None:
    """Open the labels beside training data. Faults in a user's own don't hold training up."""
    try:
        if (validation := validation_dataset(recipe, data, monitor)) and check:
            validation.check()
    except CourseError as error:
        if (folder := as_folder(data)) is None or layouts.is_published(folder):
            raise
        monitor.say(f"Training needs no labels, but these can't be scored as they are: {error}")
        return None
    return validation


def training_views(
    recipe: Recipe, dataset: ImageDataset | VideoDataset, side: int
) -> TransformedImages | TransformedClips:
    """Apply the recipe's crops and flips to a dataset. side: of the backbone's grid of patches."""
    data, size = recipe.data, recipe.model.image_size
    augmentation = (data.crop, data.flip, data.antialias)
    if isinstance(dataset, ImageDataset):
        return TransformedImages(dataset, size, *augmentation)
    assert isinstance(data, VideoDataConfig)
    return TransformedClips(dataset, size, side, data.clip_frames, data.clip_stride, *augmentation)


def plain_views(recipe: Recipe, dataset: ImageDataset) -> TransformedImages:
    """Take one centre crop of each image, as evaluation sees it."""
    return TransformedImages(dataset, recipe.model.image_size, antialias=recipe.data.antialias)


def plain_frames(recipe: Recipe, dataset: VideoDataset, video: int) -> Iterator[Tensor]:
    """Yield the centre crop of each frame, as evaluation sees it."""
    size, antialias = recipe.model.image_size, recipe.data.antialias
    return (square_view(frame, size, antialias) for frame in dataset.frames(video))


def first_images(
    recipe: Recipe, dataset: ImageDataset | VideoDataset, count: int, video: int = 0
) -> Tensor:
    """Stack a dataset's first images, or one video's first frames, as the model sees them."""
    if isinstance(dataset, ImageDataset):
        views = plain_views(recipe, dataset)
        return torch.stack([views[index] for index in range(min(count, len(views)))])
    if not 0 <= video < len(dataset):
        raise CourseError(f"{dataset.name} has the videos 0 to {len(dataset) - 1}, and no {video}")
    return torch.stack(list(islice(plain_frames(recipe, dataset, video), count)))


def is_labelled(dataset: ImageDataset | VideoDataset) -> bool:
    """Whether a dataset can be scored against."""
    return isinstance(dataset, LabelledImageDataset | LabelledVideoDataset)


def example_source(
    recipe: Recipe, data: Data, eval_data: Data = None, monitor: Monitor | None = None
) -> ImageDataset | VideoDataset:
    """Open what a run on `data` is scored on, if there are labels, and else what it trains on."""
    training = train_dataset(recipe, data, monitor)
    if not eval_data:
        validation = usable_validation(recipe, data, monitor or Monitor())
    elif (validation := validation_dataset(recipe, eval_data, monitor)) is None:
        raise CourseError(f"{eval_data} has no labels to score against")
    if isinstance(training, ImageFiles) and isinstance(validation, ImageFiles):
        seen = set(training.paths)
        unseen = [index for index, path in enumerate(validation.paths) if path not in seen]
        validation = validation.subset(unseen) if unseen else validation
    return validation or training


def first_clips(
    recipe: Recipe, dataset: ImageDataset | VideoDataset, count: int, frames: int
) -> list[Tensor]:
    """List the starts of the first videos, each uint8 [time, 3, size, size]."""
    return [first_images(recipe, dataset, frames, video) for video in range(len(dataset))[:count]]
