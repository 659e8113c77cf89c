"""From a picture of any size to the square that a model sees."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from course_lib.data.source import Source


def short_side_to(size: int, height: int, width: int) -> tuple[int, int]:
    short = min(height, width)
    return height * size // short, width * size // short


def crop(image: Tensor, place: float = 0.5) -> Tensor:
    """The largest square of [..., height, width], at `place` (0 to 1) along the long side."""
    size = min(image.shape[-2:])
    top, left = (round(place * (length - size)) for length in image.shape[-2:])
    return image[..., top : top + size, left : left + size]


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
        return self.view(index)

    def view(self, index: int, place: float = 0.5) -> Tensor:
        """`place` is where a random crop falls, from 0 to 1. Centre crops disregard it."""
        mirrored, number = divmod(range(len(self))[index], len(self.source))
        image = torch.from_numpy(self.source.image(number)).permute(2, 0, 1)
        shape = short_side_to(self.size, *image.shape[1:])
        if shape != image.shape[1:]:
            image = functional.interpolate(
                image[None], shape, mode="bicubic", antialias=self.antialias
            )[0]
        image = crop(image, place if self.crop == "random" else 0.5)
        return image.flip(-1) if mirrored else image
