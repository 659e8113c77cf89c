"""Pictures of slots through time. Each `Segmented` here holds the frames of one video."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from course_lib.training.inference import Segmented
from course_lib.training.recipe import Masks
from course_lib.viz.grids import grid, play_frames
from course_lib.viz.pictures import RGB, overlay, picture

STRIP_FRAMES = 8
ANIMATION_HEIGHT = 168
FRAME_MILLISECONDS = 250


def strips(title: str, videos: Sequence[Mapping[str, Sequence[RGB]]]) -> Figure:
    """A few evenly spaced frames of each video's rows. Videos may differ in length."""
    rows, times = {}, []
    for number, video in enumerate(videos):
        for name, frames in video.items():
            times.append(
                np.unique(np.linspace(0, len(frames) - 1, STRIP_FRAMES).round()).astype(int)
            )
            rows[f"{name} {number}"] = [frames[time] for time in times[-1]]
    alike = all(np.array_equal(each, times[0]) for each in times)
    return grid(title, rows, [f"t = {time}" for time in times[0]] if alike else [])


def tinted(video: Segmented, kind: Masks) -> list[RGB]:
    return list(map(overlay, video.images, video.masks(kind)))


def clip_gallery(clips: Sequence[Tensor]) -> Figure:
    rows = [{"video": list(map(picture, clip))} for clip in clips]
    return strips("Videos as the model sees them", rows)


def film_strip(videos: Sequence[Segmented], kind: Masks) -> Figure:
    rows = [{"video": list(map(picture, v.images)), "slots": tinted(v, kind)} for v in videos]
    return strips("Tracked masks: a slot keeps its colour from frame to frame", rows)


def play(videos: Sequence[Segmented], kind: Masks) -> None:
    """The videos side by side, for as long as the shortest."""
    size = (ANIMATION_HEIGHT * len(videos), ANIMATION_HEIGHT)
    frames = [
        Image.fromarray((255 * np.hstack(pictures)).astype(np.uint8)).resize(size)
        for pictures in zip(*(tinted(video, kind) for video in videos), strict=False)
    ]
    play_frames(frames, "Tracked masks, animated", FRAME_MILLISECONDS)
