"""Pictures of what the slots have taken."""

import math

from matplotlib.figure import Figure
from torch import Tensor

from course_lib.colours import SLOT_COLOURS
from course_lib.training.inference import Segmented
from course_lib.viz.grids import grid
from course_lib.viz.pictures import overlay, picture
from course_lib.viz.style import label_row, panels


def gallery(images: Tensor, title: str) -> Figure:
    return grid(title, {"": map(picture, images)})


def attention_passes(segmented: Segmented) -> dict[str, Tensor]:
    if segmented.bottom_up is None:
        return {"slot attention": segmented.slot_attention}
    return {"before modulation": segmented.bottom_up, "after modulation": segmented.slot_attention}


def masks(segmented: Segmented) -> Figure:
    """A column per image, and a row for each kind of mask that the model has."""
    images = segmented.images
    rows = attention_passes(segmented) | {"decoder": segmented.decoder}
    tinted = {name: map(overlay, images, soft) for name, soft in rows.items()}
    return grid("Masks: one colour per slot", {"image": map(picture, images), **tinted})


def attention_maps(segmented: Segmented, index: int) -> Figure:
    """One image's attention, slot by slot."""
    rows = attention_passes(segmented)
    _, slots, patches = segmented.decoder.shape
    side = math.isqrt(patches)
    title = "Each slot's attention, from 0 (black) to 1 (white)"
    figure, axes = panels(len(rows), 1 + slots, title, inches=1.3)
    for row, (name, attention) in zip(axes, rows.items(), strict=True):
        label_row(row[0], name)
        row[0].imshow(picture(segmented.images[index]))
        for axis, weights in zip(row[1:], attention[index], strict=True):
            axis.imshow(weights.reshape(side, side), cmap="gray", vmin=0, vmax=1)
    for slot, axis in enumerate(axes[0, 1:]):
        code = "" if segmented.codes is None else f", code {int(segmented.codes[index, slot])}"
        underline = {"facecolor": SLOT_COLOURS[slot % len(SLOT_COLOURS)], "alpha": 0.35, "lw": 0}
        axis.set_title(f"slot {slot}{code}", fontsize=9, bbox=underline)
    return figure
