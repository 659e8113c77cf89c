"""What single codes stand for, shown by the regions that were given them."""

from collections import Counter
from itertools import islice

from matplotlib.figure import Figure

from course_lib.training.inference import Segmented
from course_lib.training.recipe import Masks
from course_lib.viz.grids import grid
from course_lib.viz.pictures import spotlight

SMALLEST, LARGEST = 0.02, 0.3  # shares of the image between which a region may be an object


def code_gallery(segmented: Segmented, kind: Masks, codes: int = 6, examples: int = 6) -> Figure:
    """The codes most often given to object-sized regions, each with its first examples."""
    if segmented.codes is None:
        raise ValueError("this model has no codebook")
    soft = segmented.masks(kind)
    winners = soft.argmax(dim=1)
    regions: dict[int, dict[int, int]] = {}  # code -> image -> slot
    for image, image_codes in enumerate(segmented.codes.tolist()):
        shares = winners[image].bincount(minlength=len(image_codes)) / winners.shape[1]
        for slot, code in enumerate(image_codes):
            if SMALLEST <= shares[slot] <= LARGEST:
                regions.setdefault(code, {}).setdefault(image, slot)

    commonest = Counter({code: len(found) for code, found in regions.items()}).most_common(codes)
    title = "What codes stand for: a row lights up regions whose slot chose one code"
    rows = {
        f"code {code}": [
            spotlight(segmented.images[image], soft[image], slot)
            for image, slot in islice(regions[code].items(), examples)
        ]
        for code, _ in commonest
    }
    return grid(title, rows or {"no region is object-sized": []})
