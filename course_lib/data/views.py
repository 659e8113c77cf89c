"""From a picture of any size to the square that a model sees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from course_lib.data.source import Picture, Source

Sample = dict[str, Tensor]  # uint8 "images", and "flow" if the data has it
LONGEST = (
    16  # times its short side. A thinner strip is cropped first, as enlarging it has no bound.
)


class Draw(NamedTuple):
    """One sample of a batch, with the random numbers (0 to 1) of its augmentation."""

    number: int
    place: float = 0.5  # where a random crop falls
    moment: float = 0.0  # where in a video a clip starts


def short_side_to(size: int, height: int, width: int) -> tuple[int, int]:
    short = min(height, width)
    return height * size // short, width * size // short


def crop(image: Tensor, place: float = 0.5) -> Tensor:
    """The largest square of [..., height, width], at `place` (0 to 1) along the long side."""
    size = min(image.shape[-2:])
    top, left = (round(place * (length - size)) for length in image.shape[-2:])
    return image[..., top : top + size, left : left + size]


def square_view(
    picture: Picture, size: int, antialias: bool = True, place: float = 0.5, mirrored: bool = False
) -> Tensor:
    """uint8 [3, size, size]"""
    image = torch.from_numpy(picture).permute(2, 0, 1)
    if max(image.shape[1:]) > LONGEST * min(image.shape[1:]):
        image = crop(image, place)
    shape = short_side_to(size, *image.shape[1:])
    if shape != image.shape[1:]:
        image = functional.interpolate(image[None], shape, mode="bicubic", antialias=antialias)[0]
    image = crop(image, place)
    return image.flip(-1) if mirrored else image


def stretched_view(picture: Picture, size: int) -> Tensor:
    """uint8 [3, size, size], of the whole picture."""
    image = torch.from_numpy(picture).permute(2, 0, 1)[None]
    return functional.interpolate(image, size, mode="bicubic", antialias=True)[0]


def label_view(labels: NDArray[np.int32], size: int) -> Tensor:
    """The part of a label map that the centre view shows, as [size, size]."""
    ids = torch.from_numpy(labels)[None, None].float()
    resized = functional.interpolate(ids, short_side_to(size, *labels.shape), mode="nearest-exact")
    return crop(resized[0, 0]).long()


@dataclass(frozen=True)
class Views:
    """Every image of a source under every augmentation, as uint8 [3, size, size].

    The plain views come first, in the source's order, and the mirrored ones after them.
    """

    source: Source
    size: int
    crop: Literal["centre", "random"] = "centre"
    flip: bool = False
    antialias: bool = True

    def __len__(self) -> int:
        return len(self.source) * (2 if self.flip else 1)

    def __getitem__(self, index: int) -> Tensor:
        return self.sample(Draw(index))["images"]

    @property
    def row_count(self) -> int:
        return len(self)

    def rows(self, draw: Draw) -> int:
        """Where the cache keeps it."""
        return draw.number

    def sample(self, draw: Draw) -> Sample:
        mirrored, index = divmod(range(len(self))[draw.number], len(self.source))
        view = (draw.place if self.crop == "random" else 0.5, bool(mirrored))
        return {"images": square_view(self.source.image(index), self.size, self.antialias, *view)}

    def stream(self, row: int) -> Iterator[Sample]:
        """What the cache's rows are made from, from `row` to the last."""
        return (self.sample(Draw(index)) for index in range(row, len(self)))
