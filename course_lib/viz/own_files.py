"""Pictures of what was found in a reader's own photos and videos."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from course_lib.segmenting.objects import Objects, as_palette_image
from course_lib.viz.codes import object_sized
from course_lib.viz.grids import grid, play_frames
from course_lib.viz.pictures import RGB, lit

SIDE = 224  # px, of what is drawn


def small(image: Image.Image, resample: int = Image.Resampling.BICUBIC) -> Image.Image:
    return ImageOps.contain(image, (SIDE, SIDE), resample)


def as_rgb(image: Image.Image) -> RGB:
    return np.asarray(small(image)) / 255


def region(objects: Objects, slot: int) -> RGB:
    """The picture, dark wherever `slot` loses."""
    ids = small(as_palette_image(objects.picture_masks()), Image.Resampling.NEAREST)
    return lit(as_rgb(objects.picture), np.asarray(ids) == slot)


def overlays(found: Mapping[str, Objects], title: str) -> Figure:
    rows = {
        "picture": [as_rgb(objects.picture) for objects in found.values()],
        "slots": [as_rgb(objects.overlay()) for objects in found.values()],
    }
    return grid(title, rows, [name[-24:] for name in found])


def regions_by_code(found: Iterable[Objects]) -> dict[int, list[tuple[Objects, int]]]:
    """For each code, commonest first, the object-sized regions whose slot chose it."""
    return object_sized(
        (objects, objects.codes, objects.soft_masks.mean(dim=(1, 2)))
        for objects in found
        if objects.codes is not None
    )


def play_overlays(frames: Sequence[Objects], most: int = 60) -> None:
    pictures = [small(objects.overlay()) for objects in islice(frames, most)]
    play_frames(pictures, "The video, tinted by slot", 150)
