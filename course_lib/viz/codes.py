"""What single codes stand for, shown by the regions that were given them."""

from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from course_lib.training.inference import Segmented, label_maps
from course_lib.training.recipe import Masks
from course_lib.viz.style import label_row, panels, picture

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
    figure, axes = panels(max(len(commonest), 1), examples, title, inches=1.3)
    for row, (code, _) in zip(axes, commonest, strict=False):
        label_row(row[0], f"code {code}")
        for axis, (image, slot) in zip(row, regions[code].items(), strict=False):
            shown = picture(segmented.images[image])
            inside = (label_maps(soft[image, None], len(shown))[0] == slot).numpy()
            axis.imshow(np.where(inside[..., None], shown, 0.2 * shown))
    return figure
