"""What single codes stand for, shown by the regions that were given them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from course_lib.training.inference import Segmented
from course_lib.training.recipe import Masks
from course_lib.viz.grids import grid
from course_lib.viz.pictures import spotlight

SMALLEST, LARGEST = 0.02, 0.3  # shares of the image between which a region may be an object
Where = TypeVar("Where")


def object_sized(
    images: Iterable[tuple[Where, Tensor, Tensor]],
) -> dict[int, list[tuple[Where, int]]]:
    """For each code, commonest first, the images that have it on such a region, and its first slot.

    images: each with its slots' codes, and their shares of it.
    """
    regions = defaultdict(list)
    for image, codes, shares in images:
        slots: dict[int, int] = {}
        for slot, (code, share) in enumerate(zip(codes.tolist(), shares, strict=True)):
            if SMALLEST <= share <= LARGEST:
                slots.setdefault(code, slot)
        for code, slot in slots.items():
            regions[code].append((image, slot))
    return dict(sorted(regions.items(), key=lambda item: -len(item[1])))


def code_gallery(segmented: Segmented, kind: Masks, codes: int = 6, examples: int = 6) -> Figure:
    """The codes most often given to object-sized regions, each with its first examples."""
    if segmented.codes is None:
        raise ValueError("this model has no codebook")
    soft = segmented.masks(kind)
    shares = functional.one_hot(soft.argmax(dim=1), soft.shape[1]).float().mean(dim=1)
    regions = object_sized(zip(range(len(soft)), segmented.codes, shares, strict=True))
    title = "What codes stand for: a row lights up regions whose slot chose one code"
    rows = {
        f"code {code}": [
            spotlight(segmented.images[image], soft[image], slot)
            for image, slot in found[:examples]
        ]
        for code, found in islice(regions.items(), codes)
    }
    return grid(title, rows or {"no region is object-sized": []})
