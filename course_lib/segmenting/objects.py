"""What a model found in one photo or frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from course_lib.colours import SLOT_COLOURS, TINT

MOST_SLOTS = 256  # a mask is one byte a pixel
PALETTE = b"".join(bytes.fromhex(c[1:]) for c in islice(cycle(SLOT_COLOURS), MOST_SLOTS))
BAND = 2**20  # numbers at a time


def winners(soft: Tensor, height: int, width: int) -> NDArray[np.uint8]:
    """[slot, row, column] to slot ids [height, width]: upsampled bilinearly, and then decided.

    It goes band by band, because all slots of a large photo would take gigabytes.
    """
    slots, rows, _ = soft.shape
    wide = functional.interpolate(soft, width, mode="linear").permute(1, 2, 0).flatten(1)
    shares = functional.interpolate(torch.eye(rows)[None], height, mode="linear")[0].T
    ids = torch.empty(height, width, dtype=torch.uint8)
    band = math.ceil(BAND / (width * slots))
    for share, part in zip(shares.split(band), ids.split(band), strict=True):
        part.copy_((share @ wide).view(-1, width, slots).max(dim=2).indices)
    return ids.numpy()


def as_palette_image(ids: NDArray[np.uint8]) -> Image.Image:
    """Its pixels are the ids, and a viewer shows the slots' colours."""
    image = Image.fromarray(ids)
    image.putpalette(PALETTE)
    return image


@dataclass(frozen=True, eq=False)
class Objects:
    soft_masks: Tensor  # [slot, row, column] over the whole picture; sums to 1 over the slots
    slots: Tensor  # [slot, width]
    codes: Tensor | None  # [slot]: each slot's entry of the codebook, if the model has one
    picture: Image.Image  # upright, and reduced if it was large
    size: tuple[int, int]  # the upright picture's own height and width

    @cached_property
    def masks(self) -> NDArray[np.uint8]:
        """The slot of each pixel, [height, width]."""
        return winners(self.soft_masks, *self.size)

    def picture_masks(self) -> NDArray[np.uint8]:
        """The same at the size of `picture`."""
        size = self.picture.size[::-1]
        return self.masks if size == self.size else winners(self.soft_masks, *size)

    def overlay(self) -> Image.Image:
        """`picture` in grey, tinted by the slots."""
        colours = as_palette_image(self.picture_masks()).convert("RGB")
        return Image.blend(self.picture.convert("L").convert("RGB"), colours, TINT)
