"""What a run has trained on: the same data when it resumes, and never the data that scores it."""

from contextlib import suppress
from operator import or_
from typing import Any, TypeVar

from course_lib.data.dataset import (
    Dataset,
    ImageDataset,
    LabelledImageDataset,
    VideoDataset,
    as_folder,
)
from course_lib.data.datasets import layouts
from course_lib.data.datasets.duplicates import ImageHashes
from course_lib.data.datasets.file_dataset import FileDataset, ImageFiles
from course_lib.data.datasets.in_memory import LabelledSubset
from course_lib.data.datasets.videos import Videos
from course_lib.errors import CourseError
from course_lib.training.monitor import Monitor
from course_lib.training.recipes.config import Recipe
from course_lib.training.run_folder import RunFolder
from course_lib.training.sources import read_options, train_dataset

AnyDataset = TypeVar("AnyDataset", bound=Dataset)


def in_run_order(dataset: AnyDataset, run: RunFolder) -> AnyDataset:
    """Order files as the run did. A new run orders them by content, so that names don't matter."""
    if not isinstance(dataset, FileDataset):
        return dataset
    if run.exists() and dataset.fingerprint == run.manifest()["data_fingerprint"]:
        return dataset
    if listed := run.data_files():
        return dataset.ordered_like(listed)
    return dataset if dataset.published else dataset.sorted_by_content()


def dataset_for_run(
    recipe: Recipe, data: object, run: RunFolder, monitor: Monitor
) -> ImageDataset | VideoDataset:
    """Open the training data. A run of release 0.1.0 goes on with the files that it began with."""
    folder = as_folder(data)
    stored = run.manifest()["data_fingerprint"] if run.exists() else None

    def as_first_release() -> ImageDataset | VideoDataset | None:
        if folder is None or stored is None:
            return None
        options = read_options(recipe, monitor)
        with suppress(CourseError):
            earlier = layouts.open_as_first_release(folder, options, recipe.medium)
            if (earlier := in_run_order(earlier, run)).fingerprint == stored:
                monitor.say(
                    f"This run began under release 0.1.0, which read {folder} differently. It goes "
                    "on with the same files, even any masks or validation images among them; a new "
                    "run leaves those out."
                )
                return earlier
        return None

    try:
        dataset = in_run_order(train_dataset(recipe, data, monitor), run)
    except CourseError:
        if earlier := as_first_release():
            return earlier
        raise
    return dataset if dataset.fingerprint == stored else as_first_release() or dataset


def were_trained_on(dataset: Dataset, run: RunFolder) -> list[bool]:
    """Tell by content which samples the run trained on. Format 1 has only COCO's ids."""
    if isinstance(dataset, Videos) and (listed := run.data_files()):
        return dataset.found_in(listed)
    if isinstance(dataset, VideoDataset):
        manifest = run.manifest()
        same = bool(manifest["dataset"]) and dataset.fingerprint == manifest["data_fingerprint"]
        return [same] * len(dataset)
    if isinstance(dataset, LabelledImageDataset) and (hashes := run.image_hashes()) is not None:
        return ImageHashes.of(dataset).found_in(hashes)
    if isinstance(dataset, LabelledImageDataset) and isinstance(dataset, ImageFiles):
        ids = run.trained_on()
        return [dataset.coco_id(index) in ids for index in range(len(dataset))]
    return [False] * len(dataset)


def subset_of(dataset: AnyDataset, indices: list[int]) -> AnyDataset:
    """Keep some samples of a dataset of files, or of labelled images."""
    subset: Any = FileDataset.subset if isinstance(dataset, FileDataset) else LabelledSubset
    return subset(dataset, indices)


def without_trained_on(dataset: AnyDataset, run: RunFolder, own_data: bool) -> AnyDataset:
    """Leave out the samples that the run or its start trained on, and count them in the protocol.

    If the run's own data, or any videos, hold nothing else, all is scored and the protocol says so.
    """
    trained_on, start = were_trained_on(dataset, run), run
    while (earlier := start.start()) is not None:
        trained_on = list(map(or_, trained_on, were_trained_on(dataset, start := earlier)))
    if not any(trained_on):
        return dataset
    if not all(trained_on):
        dataset = subset_of(dataset, [index for index, was in enumerate(trained_on) if not was])
        dataset.protocol = {**dataset.protocol, "samples_trained_on": sum(trained_on)}
    elif own_data or isinstance(dataset, VideoDataset):
        dataset.protocol = {**dataset.protocol, "includes_training_data": True}
    else:
        raise CourseError(f"{dataset.name} has no images but those that the run trained on")
    return dataset
