"""Pictures of what the slots have taken."""

import math

from matplotlib.figure import Figure
from torch import Tensor

from course_lib.training.inference import Segmented, label_maps
from course_lib.viz.style import SLOT_COLOURS, label_row, overlay, panels, picture


def gallery(images: Tensor, title: str) -> Figure:
    figure, axes = panels(1, len(images), title)
    for axis, image in zip(axes[0], images, strict=True):
        axis.imshow(picture(image))
    return figure


def attention_passes(segmented: Segmented) -> dict[str, Tensor]:
    if segmented.bottom_up is None:
        return {"slot attention": segmented.slot_attention}
    return {"before modulation": segmented.bottom_up, "after modulation": segmented.slot_attention}


def masks(segmented: Segmented) -> Figure:
    """A column per image, and a row for each kind of mask that the model has."""
    images = segmented.images
    rows = attention_passes(segmented) | {"decoder": segmented.decoder}
    figure, axes = panels(1 + len(rows), len(images), "Masks: one colour per slot")
    label_row(axes[0, 0], "image")
    for axis, image in zip(axes[0], images, strict=True):
        axis.imshow(picture(image))
    for row, (name, soft) in zip(axes[1:], rows.items(), strict=True):
        label_row(row[0], name)
        for axis, image, slots in zip(row, images, label_maps(soft, images.shape[-1]), strict=True):
            axis.imshow(overlay(image, slots))
    return figure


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
