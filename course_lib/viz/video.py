"""Pictures of slots through time. Each `Segmented` here holds the frames of one video."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from course_lib.training.inference import Segmented
from course_lib.training.recipe import Masks
from course_lib.viz.grids import play_frames
from course_lib.viz.pictures import overlay, picture
from course_lib.viz.style import label_row, panels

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
    return list(map(overlay, video.images, video.masks(kind)))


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


def play(videos: Sequence[Segmented], kind: Masks) -> None:
    """The videos side by side, for as long as the shortest."""
    size = (ANIMATION_HEIGHT * len(videos), ANIMATION_HEIGHT)
    frames = [
        Image.fromarray((255 * np.hstack(pictures)).astype(np.uint8)).resize(size)
        for pictures in zip(*(tinted(video, kind) for video in videos), strict=False)
    ]
    play_frames(frames, "Tracked masks, animated", FRAME_MILLISECONDS)
