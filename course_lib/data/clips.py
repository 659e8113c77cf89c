"""From videos of any size and length to the short square clips that a model trains on."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from course_lib.data.source import Flow
from course_lib.data.video_source import VideoSource, VideosWithFlow
from course_lib.data.views import Draw, Sample, crop, square_view
from course_lib.errors import CourseError


def patch_flow(flow: Flow, side: int, place: float = 0.5, mirrored: bool = False) -> Tensor:
    """[patch, 2]: the mean flow of each patch of a view, in patches."""
    square = crop(torch.from_numpy(flow).permute(2, 0, 1), place)
    moves = functional.adaptive_avg_pool2d(square, side) * side / square.shape[-1]
    if mirrored:
        moves = moves.flip(-1) * torch.tensor([1, -1])[:, None, None]
    return moves.flatten(1).T


@dataclass(frozen=True)
class Clips:
    """What `Views` is to images. An epoch takes one clip of `length` frames from each video.

    A clip starts at a multiple of `stride`, and all its frames are cropped and mirrored alike. The
    cache's rows are single frames, video after video, and then the mirrored ones.
    """

    source: VideoSource
    size: int
    side: int  # of the grid of patches, over which flow is averaged
    length: int
    stride: int = 1
    crop: Literal["centre", "random"] = "centre"
    flip: bool = False
    antialias: bool = True

    def __post_init__(self) -> None:
        for title, frames in zip(self.source.titles, self.source.lengths, strict=True):
            if frames < self.length:
                raise CourseError(
                    f"{title} is too short: a clip needs {self.length} frames (data.clip_frames, "
                    f"which must exceed the time offset), and it has {frames}"
                )

    def __len__(self) -> int:
        return len(self.source) * (2 if self.flip else 1)

    @cached_property
    def first_rows(self) -> list[int]:
        return [0, *accumulate(self.source.lengths * (2 if self.flip else 1))]

    @property
    def row_count(self) -> int:
        return self.first_rows[-1]

    def start(self, draw: Draw) -> int:
        spare = self.source.lengths[draw.number % len(self.source)] - self.length
        return self.stride * int(draw.moment * (spare // self.stride + 1))

    def rows(self, draw: Draw) -> list[int]:
        first = self.first_rows[draw.number] + self.start(draw)
        return list(range(first, first + self.length))

    def sample(self, draw: Draw) -> Sample:
        frames = self.frames(draw.number, self.start(draw), draw.place)
        return default_collate(list(islice(frames, self.length)))

    def stream(self, row: int) -> Iterator[Sample]:
        for index in range(bisect_right(self.first_rows, row) - 1, len(self)):
            yield from self.frames(index, max(row - self.first_rows[index], 0))

    def frames(self, index: int, start: int, place: float = 0.5) -> Iterator[Sample]:
        mirrored, video = divmod(index, len(self.source))
        view = (place if self.crop == "random" else 0.5, bool(mirrored))
        flows = self.source.flows(video, start) if isinstance(self.source, VideosWithFlow) else None
        for picture in self.source.frames(video, start):
            sample = {"images": square_view(picture, self.size, self.antialias, *view)}
            if flows is not None:
                sample["flow"] = patch_flow(next(flows), self.side, *view)
            yield sample
