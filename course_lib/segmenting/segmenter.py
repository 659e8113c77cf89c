"""Runs a trained model on a photo or video, and gives its masks, slots and codes."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageSequence
from torch import Tensor

from course_lib.colours import tint
from course_lib.data.datasets.videos import is_video, open_video
from course_lib.data.images import Photo, as_picture
from course_lib.data.transforms import stretched_view
from course_lib.errors import CourseError
from course_lib.extras.edges import follow_edges
from course_lib.training.hardware import Hardware
from course_lib.training.inference import (
    BackboneCache,
    Segmentation,
    backbone_outputs,
    inferring,
    label_maps,
    run_images,
    segment_frames,
)
from course_lib.training.loading import Build, restore_model
from course_lib.training.recipes.config import ImageEvaluationConfig, after_training
from course_lib.training.run_folder import RunFolder

MOST_SLOTS = 256  # a mask is one byte a pixel
LONGEST_KEPT = 1920  # px, of the copy of a picture that overlays are drawn on

Video = str | Path | Image.Image | Iterable[Photo]


@dataclass(frozen=True, eq=False)
class Objects:
    """What a model found in one photo or frame."""

    soft_masks: Tensor  # [slot, row, column] over the whole picture; sums to 1 over the slots
    slots: Tensor  # [slot, width]
    codes: Tensor | None  # [slot]: each slot's entry of the codebook, if the model has one
    picture: Image.Image  # upright, and reduced if it was large
    size: tuple[int, int]  # the upright picture's own height and width

    @cached_property
    def masks(self) -> NDArray[np.uint8]:
        """The slot of each pixel, [height, width]."""
        return self.masks_at(self.size)

    def masks_at(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        """Return the slot of each pixel, for a picture of this height and width."""
        return label_maps(self.soft_masks.flatten(1)[None], size, torch.uint8)[0].numpy()

    def picture_masks(self) -> NDArray[np.uint8]:
        """Return the slot of each pixel of `picture`."""
        size = self.picture.size[::-1]
        return self.masks if size == self.size else self.masks_at(size)

    def overlay(self) -> Image.Image:
        """Draw `picture` in grey, tinted by the slots."""
        return tint(self.picture, self.picture_masks())


class PreparedPicture(NamedTuple):
    """All that is kept of a picture, so that a batch of large ones takes little memory."""

    view: Tensor  # uint8 [3, size, size]
    picture: Image.Image
    size: tuple[int, int]


class Segmenter:
    """Segments photos and videos with one run. A picture is stretched over the model's square.

    Every picture is given the same starts, so its result doesn't depend on the others.
    remember: encode no picture twice, at the cost of keeping its features.
    build: the model class that the run was trained with, if that was your own.
    """

    def __init__(
        self,
        run: str | Path,
        device: str | None = None,
        remember: bool = False,
        *,
        build: Build | None = None,
    ) -> None:
        folder = RunFolder.find(run, build)
        self.recipe, self.hardware = after_training(folder.recipe()), Hardware.choose(device)
        self.model = restore_model(folder, self.recipe, self.hardware)
        self.protocol = ImageEvaluationConfig(**asdict(self.recipe.evaluation))
        self.cache: BackboneCache | None = {} if remember else None

    def photo(self, photo: Photo, slots: int | None = None, seed: int = 0) -> Objects:
        """Segment one photo. The seed decides where the slots start."""
        starts = self.starts(slots, seed)
        return self.batch([self.prepare(photo)], starts)[0]

    def video(self, video: Video, slots: int | None = None, seed: int = 0) -> Iterator[Objects]:
        """Segment a video frame by frame, in memory that doesn't grow with its length."""
        starts = self.starts(slots, seed)
        if isinstance(video, str | Path):
            opened = open_video(Path(video).expanduser())
            opened.check()
            video = opened.frames()
        elif isinstance(video, Image.Image):
            video = ImageSequence.Iterator(video)
        return self._stream(video, starts)

    def _stream(self, frames: Iterable[Photo], starts: Tensor) -> Iterator[Objects]:
        waiting: list[PreparedPicture] = []

        def views() -> Iterator[Tensor]:
            for frame in frames:
                waiting.append(self.prepare(frame))
                yield waiting[-1].view

        options = (self.cache, starts, self.protocol.frame_step)
        for found in segment_frames(self.model, views(), self.hardware, 0, *options):
            yield from self._as_objects(waiting, found)
            waiting.clear()

    def prepare(self, photo: Photo) -> PreparedPicture:
        """Read a photo, and make the model's view of it."""
        if isinstance(photo, str | Path) and is_video(Path(photo).expanduser()):
            raise CourseError(f"{photo} is a video: give it to segment_video")
        picture = as_picture(photo)
        kept = Image.fromarray(picture).reduce(math.ceil(max(picture.shape) / LONGEST_KEPT))
        view = stretched_view(np.array(kept), self.recipe.model.image_size)
        return PreparedPicture(view, kept, picture.shape[:2])

    def starts(self, slots: int | None, seed: int) -> Tensor:
        """Sample the initial slots that every picture tries, [restart, 1, slot, width]."""
        settings = self.recipe.model.slots
        count = settings.count if slots is None else slots
        if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_SLOTS:
            raise CourseError(f"the number of slots is from 1 to {MOST_SLOTS}, not {slots!r}")
        learned = settings.initial == "learned"
        if learned and count != settings.count:
            raise CourseError(
                f"this model has learned each of its {settings.count} slots, and has no others"
            )
        restarts = 1 if learned else self.protocol.restarts
        with inferring(self.model, self.hardware, seed):
            return self.model.initial_slots(restarts, count)[:, None]

    def batch(self, pictures: list[PreparedPicture], starts: Tensor) -> list[Objects]:
        """Segment separate photos. To a video model, each is a video of one frame."""
        images = torch.stack([picture.view for picture in pictures])
        outputs = backbone_outputs(self.model, images, self.hardware, self.cache)
        with inferring(self.model, self.hardware):
            found = run_images(self.model, images, outputs, starts)
        return self._as_objects(pictures, found)

    def _as_objects(self, pictures: list[PreparedPicture], found: Segmentation) -> list[Objects]:
        masks = found.masks(self.protocol.masks).float()
        if self.protocol.follow_edges:
            masks = follow_edges(masks, found.images)
        grids = masks.unflatten(2, (math.isqrt(masks.shape[2]), -1))
        codes = [None] * len(pictures) if found.codes is None else found.codes
        parts = zip(grids, found.slots, codes, pictures, strict=True)
        return [Objects(grid, slots, code, p.picture, p.size) for grid, slots, code, p in parts]


def segment(
    run: str | Path,
    photo: Photo,
    slots: int | None = None,
    device: str | None = None,
    *,
    build: Build | None = None,
) -> Objects:
    """Segment one photo with a run or a shipped checkpoint. For many, keep a `Segmenter`."""
    return Segmenter(run, device, build=build).photo(photo, slots)


def segment_video(
    run: str | Path,
    video: Video,
    slots: int | None = None,
    device: str | None = None,
    *,
    build: Build | None = None,
) -> Iterator[Objects]:
    """Segment a file, a folder of frames or the frames themselves. A slot keeps its number."""
    return Segmenter(run, device, build=build).video(video, slots)
