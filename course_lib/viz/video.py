"""Pictures of slots through time. Each `Segmented` here holds the frames of one video."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from IPython.display import Image, display
from matplotlib.figure import Figure
from PIL import Image as Pillow
from torch import Tensor

from course_lib.training.inference import Segmented, label_maps
from course_lib.training.recipe import Masks
from course_lib.viz.style import label_row, overlay, panels, picture

STRIP_FRAMES = 8
ANIMATION_HEIGHT = 168
FRAME_MILLISECONDS = 250


def strip_times(length: int) -> list[int]:
    return sorted(set(np.linspace(0, length - 1, STRIP_FRAMES).round().astype(int).tolist()))


def strips(rows: Sequence[tuple[str, Sequence[np.ndarray]]], title: str) -> Figure:
    """A few evenly spaced frames of each named row."""
    figure, axes = panels(len(rows), STRIP_FRAMES, title, inches=1.2)
    for line, (name, frames) in zip(axes, rows, strict=True):
        label_row(line[0], name)
        for axis, time in zip(line, strip_times(len(frames)), strict=False):
            axis.imshow(frames[time])
            if name.startswith("video"):
                axis.set_title(f"t = {time}", fontsize=8, pad=2)
    return figure


def tinted(video: Segmented, kind: Masks) -> list[np.ndarray]:
    slots = label_maps(video.masks(kind), video.images.shape[-1])
    return list(map(overlay, video.images, slots))


def clip_gallery(clips: Sequence[Tensor]) -> Figure:
    rows = [(f"video {index}", list(map(picture, clip))) for index, clip in enumerate(clips)]
    return strips(rows, "Videos as the model sees them")


def film_strip(videos: Sequence[Segmented], kind: Masks) -> Figure:
    rows = []
    for index, video in enumerate(videos):
        rows += [
            (f"video {index}", list(map(picture, video.images))),
            ("slots", tinted(video, kind)),
        ]
    return strips(rows, "Tracked masks: a slot keeps its colour from frame to frame")


def animation(videos: Sequence[Segmented], kind: Masks) -> bytes:
    """A looping GIF of the videos side by side, as long as the shortest."""
    frames = []
    for pictures in zip(*(tinted(video, kind) for video in videos), strict=False):
        frame = Pillow.fromarray((255 * np.hstack(pictures)).astype(np.uint8))
        frames.append(frame.resize((ANIMATION_HEIGHT * len(videos), ANIMATION_HEIGHT)).quantize(48))
    buffer = BytesIO()
    first, *rest = frames
    first.save(
        buffer, "GIF", save_all=True, append_images=rest, duration=FRAME_MILLISECONDS, loop=0
    )
    return buffer.getvalue()


def play(videos: Sequence[Segmented], kind: Masks) -> None:
    display(Image(animation(videos, kind), format="gif", alt="Tracked masks, animated"))
