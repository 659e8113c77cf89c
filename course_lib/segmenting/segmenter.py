"""From a run and a photo or video to masks, slots and codes."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageSequence
from torch import Tensor

from course_lib.data.images import as_shown, decoding, read_image
from course_lib.data.source import Picture
from course_lib.data.videos import is_video, open_video
from course_lib.data.views import stretched_view
from course_lib.errors import CourseError
from course_lib.models.grouping import Grouped
from course_lib.models.video import Memory, VideoModel
from course_lib.nn.initial_slots import GaussianSlots
from course_lib.segmenting.objects import MOST_SLOTS, Objects
from course_lib.training.edges import follow_edges
from course_lib.training.hardware import Hardware
from course_lib.training.inference import STREAM_FRAMES, Known, backbone_outputs, inferring
from course_lib.training.loading import restore_model
from course_lib.training.recipe import ImageProtocol, ImageRecipe, after_training
from course_lib.training.restarts import best_start
from course_lib.training.run_folder import RunFolder
from course_lib.training.smoke import without_downloads

Photo = str | Path | Image.Image | Picture
Video = str | Path | Image.Image | Iterable[Photo]
LONGEST_KEPT = 1920  # px, of the copy of a picture that overlays are drawn on


class Seen(NamedTuple):
    """All that is kept of a picture, so that a batch of large ones takes little memory."""

    view: Tensor  # uint8 [3, size, size]
    picture: Image.Image
    size: tuple[int, int]


def as_picture(photo: Photo) -> Picture:
    if isinstance(photo, str | Path):
        if is_video(path := Path(photo).expanduser()):
            raise CourseError(f"{photo} is a video: give it to segment_video")
        return read_image(path)
    if isinstance(photo, Image.Image):
        with decoding(getattr(photo, "filename", "") or "that was given"):
            return as_shown(photo)
    array = np.asarray(photo)
    if array.dtype != np.uint8 or array.shape[2:] != (3,) or not array.size:
        raise CourseError(
            "a photo is a path, a Pillow image or a uint8 array [height, width, 3], "
            f"not {array.dtype} {list(array.shape)}"
        )
    return array


class Segmenter:
    """Loads a run once. The whole picture is stretched over the model's square grid.

    Every picture is given the same starts, so its result doesn't depend on the others. With
    `remember`, none is encoded twice, at the cost of keeping its features.
    """

    def __init__(self, run: str | Path, device: str | None = None, remember: bool = False) -> None:
        folder = RunFolder.find(run)
        self.recipe, self.hardware = after_training(folder.recipe()), Hardware.choose(device)
        self.model = restore_model(folder, without_downloads(self.recipe), self.hardware)
        extras = self.recipe.evaluation if isinstance(self.recipe, ImageRecipe) else ImageProtocol()
        self.restarts, self.follows_edges = extras.restarts, extras.follow_edges
        self.known: Known | None = {} if remember else None

    def see(self, photo: Photo) -> Seen:
        picture = as_picture(photo)
        kept = Image.fromarray(picture).reduce(math.ceil(max(picture.shape) / LONGEST_KEPT))
        view = stretched_view(np.array(kept), self.recipe.model.image_size)
        return Seen(view, kept, picture.shape[:2])

    def start(self, slots: int | None, seed: int) -> Tensor:
        """The candidates, [restart, 1, slot, width]."""
        initial, trained = self.model.initial_slots, self.recipe.model.slots.count
        count = trained if slots is None else slots
        if not isinstance(count, int | np.integer) or not 1 <= count <= MOST_SLOTS:
            raise CourseError(f"the number of slots is from 1 to {MOST_SLOTS}, not {slots!r}")
        if count != trained and not isinstance(initial, GaussianSlots):
            raise CourseError(
                f"this model has learned each of its {trained} slots, and has no others"
            )
        with inferring(self.model, self.hardware, seed):
            gaussian = isinstance(initial, GaussianSlots)
            return (initial(self.restarts, count) if gaussian else initial(1))[:, None]

    def photo(self, photo: Photo, slots: int | None = None, seed: int = 0) -> Objects:
        start = self.start(slots, seed)
        return self.batch([self.see(photo)], start)[0]

    def batch(self, seen: list[Seen], start: Tensor) -> list[Objects]:
        """Separate photos. To a video model, each is a video of one frame."""
        outputs = self.encode(seen)
        with inferring(self.model, self.hardware):
            return self.group(seen, outputs, start)[0]

    def video(self, video: Video, slots: int | None = None, seed: int = 0) -> Iterator[Objects]:
        """Frame by frame, in memory that doesn't grow with the video."""
        start = self.start(slots, seed)
        if isinstance(video, str | Path):
            opened = open_video(Path(video).expanduser())
            opened.check()
            video = opened.frames()
        elif isinstance(video, Image.Image):
            video = ImageSequence.Iterator(video)
        return self.stream(map(self.see, video), start)

    def stream(self, frames: Iterator[Seen], memory: Memory | Tensor) -> Iterator[Objects]:
        while seen := list(islice(frames, STREAM_FRAMES)):
            outputs = self.encode(seen)
            for time, frame in enumerate(seen):
                with inferring(self.model, self.hardware):
                    now = tuple(part[time, None] for part in outputs)
                    (objects,), memory = self.group([frame], now, memory)
                yield objects

    def encode(self, seen: list[Seen]) -> tuple[Tensor, ...]:
        views = torch.stack([each.view for each in seen])
        return backbone_outputs(self.model, views, self.hardware, self.known)

    def group(
        self, seen: list[Seen], outputs: tuple[Tensor, ...], memory: Memory | Tensor
    ) -> tuple[list[Objects], Memory]:
        """memory: of the frame before, or else the candidates for the start.

        An image model has no predictor, so a frame starts from the last one's own slots.
        """
        model, target = self.model, self.model.target(outputs[0])
        agreed = None
        if isinstance(memory, Tensor):
            start, agreed = best_start(model, outputs[0], memory)
            memory = Memory(start, None)
        decoded = self.recipe.evaluation.masks == "decoder"
        if isinstance(model, VideoModel):
            tracked = model.track(target[:, None], outputs[1][:, None], memory)
            grouped, memory = tracked.frames[0], tracked.memory
            masks = tracked.masks[:, 0] if decoded else grouped.final.attention
        else:
            grouped = model.grouping(model.encoder(target), memory.slots)
            memory = Memory(grouped.final.slots, None)
            masks = grouped.final.attention if agreed is None else agreed
            masks = model.decode(grouped.final.slots, target).masks if decoded else masks
        masks = masks.float().cpu()
        if self.follows_edges:
            masks = follow_edges(masks, torch.stack([each.view for each in seen]))
        return as_objects(seen, masks, grouped), memory


def as_objects(seen: list[Seen], masks: Tensor, grouped: Grouped) -> list[Objects]:
    masks, slots = masks.unflatten(2, (math.isqrt(masks.shape[2]), -1)), grouped.final.slots.cpu()
    codes = [None] * len(seen) if grouped.quantized is None else grouped.quantized.indices.cpu()
    parts = zip(masks, slots, codes, seen, strict=True)
    return [Objects(soft, own, code, each.picture, each.size) for soft, own, code, each in parts]


def segment(
    run: str | Path, photo: Photo, slots: int | None = None, device: str | None = None
) -> Objects:
    """run: a run's folder, or a shipped checkpoint's name. For many photos, keep a `Segmenter`."""
    return Segmenter(run, device).photo(photo, slots)


def segment_video(
    run: str | Path, video: Video, slots: int | None = None, device: str | None = None
) -> Iterator[Objects]:
    """video: a file, a folder of frames, or the frames themselves. A slot keeps its number."""
    return Segmenter(run, device).video(video, slots)
