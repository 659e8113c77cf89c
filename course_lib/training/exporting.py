"""Writes a model's slots, codes and masks for a whole dataset, as NumPy arrays."""

import csv
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from torch import Tensor

from course_lib.data.dataset import ImageDataset, VideoDataset
from course_lib.data.datasets.file_dataset import ImageFiles
from course_lib.data.scenes import SPLITS, Split
from course_lib.errors import CourseError
from course_lib.files import writing
from course_lib.threads import prefetch
from course_lib.training.hardware import Hardware
from course_lib.training.inference import Segmentation, segment, segment_frames
from course_lib.training.loader import ENCODING_BATCH, SequentialBatches
from course_lib.training.loading import Build, Model, restore_model
from course_lib.training.monitor import Monitor
from course_lib.training.recipes.config import ImageRecipe, Recipe, after_training
from course_lib.training.run_folder import RunFolder
from course_lib.training.sources import (
    Data,
    plain_frames,
    plain_views,
    scored_dataset,
    train_dataset,
)

INDEX = "index.csv"


def segment_dataset(
    model: Model, recipe: Recipe, dataset: ImageDataset | VideoDataset, hardware: Hardware
) -> Iterator[Segmentation]:
    """Segment the centre of every image or frame, in order, and yield a batch at a time."""
    if isinstance(dataset, VideoDataset):
        for video in range(len(dataset)):
            frames, step = plain_frames(recipe, dataset, video), recipe.evaluation.frame_step
            yield from segment_frames(model, frames, hardware, video, frame_step=step)
        return
    restarts = recipe.evaluation.restarts if isinstance(recipe, ImageRecipe) else 1
    firsts = range(0, len(dataset), ENCODING_BATCH)
    read = SequentialBatches(plain_views(recipe, dataset)).__getitem__
    for first, batch in zip(firsts, prefetch(read, firsts, hardware.loader_workers), strict=True):
        yield segment(model, batch["images"], hardware, first, restarts=restarts)


def index_rows(dataset: ImageDataset | VideoDataset) -> list[tuple[int, int, str]]:
    """List each row's sample, its frame, and the sample's file or name."""
    if isinstance(dataset, VideoDataset):
        # A spreadsheet would run a relative path that starts like a formula.
        titles = (f"./{title}" if title[:1] in "=+-@" else title for title in dataset.titles)
        videos = enumerate(zip(titles, dataset.lengths, strict=True))
        return [(n, frame, title) for n, (title, length) in videos for frame in range(length)]
    if isinstance(dataset, ImageFiles):
        return [(n, 0, str(path.absolute())) for n, path in enumerate(dataset.paths)]
    return [(n, 0, f"image {n} of {dataset.name}") for n in range(len(dataset))]


def arrays_of(found: Segmentation) -> dict[str, Tensor]:
    """Choose what is exported of a batch, by the names of the files."""
    masks = {"decoder_masks": found.decoder, "slot_attention_masks": found.slot_attention}
    codes = {} if found.codes is None else {"codes": found.codes}
    return {"slots": found.slots.float(), **codes, **{name: x.half() for name, x in masks.items()}}


def export(
    run: str | Path,
    output: str | Path,
    data: Data = None,
    split: Split = "train",
    device: str | None = None,
    monitor: Monitor | None = None,
    *,
    build: Build | None = None,
) -> Path:
    """Write one array for each of slots, codes and masks into the new folder `output`.

    data: a folder or a dataset object; by default the run's own.
    """
    folder, monitor = RunFolder.find(run, build), monitor or Monitor()
    recipe, output = after_training(folder.recipe()), Path(output).expanduser().resolve()
    if split not in SPLITS:
        raise CourseError(f"split must be {' or '.join(SPLITS)}, not {split!r}")
    if output.is_file() or any(output.glob("*")):
        raise CourseError(f"{output} exists; export to a new or empty folder")
    data = folder.own_data() if data is None else data
    dataset = (train_dataset if split == "train" else scored_dataset)(recipe, data, monitor)
    if dataset is None:
        raise CourseError(f"{data} has no labelled validation split; export the split train")
    hardware = Hardware.for_scoring(device, recipe.precision)
    model, rows = restore_model(folder, recipe, hardware), index_rows(dataset)

    unit = "frame" if isinstance(dataset, VideoDataset) else "image"
    partial = output.with_name(f".{output.name}.partial")
    with writing(output), monitor.progress("Exporting", 0, len(rows), unit) as advance:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        try:
            for found in segment_dataset(model, recipe, dataset, hardware):
                for name, batch in arrays_of(found).items():
                    append(partial / f"{name}.npy", batch.numpy(), len(rows))
                advance(len(found.slots))
            with (partial / INDEX).open(
                "w", encoding="utf-8", errors="backslashreplace", newline=""
            ) as file:
                csv.writer(file).writerows([("sample", "frame", "name"), *rows])
            if output.exists():
                output.rmdir()
            partial.rename(output)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return output


def append(path: Path, batch: np.ndarray, rows: int) -> None:
    """Add a batch to an array on disk, which will have this many rows in the end."""
    with path.open("ab") as file:
        if not file.tell():
            header = {"descr": batch.dtype.str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, *batch.shape[1:])})
        file.write(batch.tobytes())
