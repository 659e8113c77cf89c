"""Pictures of slots through time, and of the temporal similarity target and its prediction."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from torch import Tensor

from course_lib.errors import CourseError
from course_lib.extras.motion import Moves
from course_lib.nn.positions import coordinates
from course_lib.training.inference import Segmentation, Transitions
from course_lib.training.recipes.config import Masks
from course_lib.viz.figures import grid, label_row, panels, play_frames
from course_lib.viz.pictures import MARK, RGB, overlay, picture

STRIP_FRAMES = 8
ANIMATION_HEIGHT = 168
FRAME_MILLISECONDS = 250
ARROW_REACH = 2  # patches; matches that lie further are look-alikes, not motion


def strips(title: str, videos: Sequence[Mapping[str, Sequence[RGB]]]) -> Figure:
    """Lay out a few evenly spaced frames of each video's rows. Videos may differ in length."""
    rows, times = {}, []
    for number, video in enumerate(videos):
        for name, frames in video.items():
            evenly = np.linspace(0, len(frames) - 1, STRIP_FRAMES)
            times.append(np.unique(evenly.round()).astype(int))
            rows[f"{name} {number}"] = [frames[time] for time in times[-1]]
    alike = all(np.array_equal(each, times[0]) for each in times)
    return grid(title, rows, [f"t = {time}" for time in times[0]] if alike else [])


def tinted(video: Segmentation, kind: Masks) -> list[RGB]:
    """Draw the overlay of each frame of a video."""
    return list(map(overlay, video.images, video.masks(kind)))


def clip_gallery(clips: Sequence[Tensor]) -> Figure:
    """Lay out a few frames of each uint8 clip [time, 3, size, size]."""
    rows = [{"video": list(map(picture, clip))} for clip in clips]
    return strips("Videos as the model sees them", rows)


def film_strip(videos: Sequence[Segmentation], kind: Masks) -> Figure:
    """Lay out a few frames of each video, above their overlays."""
    rows = [{"video": list(map(picture, v.images)), "slots": tinted(v, kind)} for v in videos]
    return strips("Tracked masks: one colour for each slot, in all frames", rows)


def play(videos: Sequence[Segmentation], kind: Masks) -> None:
    """Animate the videos' overlays side by side, for as long as the shortest lasts."""
    size = (ANIMATION_HEIGHT * len(videos), ANIMATION_HEIGHT)
    frames = []
    for pictures in zip(*(tinted(video, kind) for video in videos), strict=False):
        framed = [np.pad(each, ((4, 4), (4, 4), (0, 0)), constant_values=1) for each in pictures]
        frames.append(Image.fromarray((255 * np.hstack(framed)).astype(np.uint8)).resize(size))
    play_frames(frames, "Tracked masks, animated", FRAME_MILLISECONDS)


def patch_transitions(found: Transitions, patches: Sequence[tuple[int, int]]) -> Figure:
    """Plot where some patches go in the later frame: their affinities, target and prediction.

    patches: each as its (row, column) on the grid. It gets a row of panels.
    """
    side = math.isqrt(len(found.target))
    maps = {"affinity": found.affinities, "target": found.target, "predicted": found.predicted}
    shown = {name: matrix for name, matrix in maps.items() if matrix is not None}
    title = "Where is the marked patch of frame t in frame t + k?"
    figure, axes = panels(len(patches), 2 + len(shown), title, inches=1.9)
    for line, (row, column) in zip(axes, patches, strict=True):
        if not (0 <= row < side and 0 <= column < side):
            raise CourseError(f"rows and columns run from 0 to {side - 1}, not to {row, column}")
        label_row(line[0], f"row {row}, column {column}")
        for axis, frame in zip(line, found.frames, strict=False):
            axis.imshow(picture(frame), extent=(0, side, side, 0))
        for axis, (name, matrix) in zip(line[2:], shown.items(), strict=True):
            colours, low = ("RdBu_r", -1) if name == "affinity" else ("magma", 0)
            goals = matrix[row * side + column].view(side, side)
            high = 1 if name == "affinity" else None
            drawn = axis.imshow(goals, cmap=colours, vmin=low, vmax=high, extent=(0, side, side, 0))
            figure.colorbar(drawn, ax=axis, shrink=0.7).ax.tick_params(labelsize=7)
        for axis in line:
            axis.add_patch(Rectangle((column, row), 1, 1, fill=False, color=MARK, linewidth=1.5))
    for axis, name in zip(axes[0], ("frame t", "frame t + k", *shown), strict=True):
        axis.set_title(name, fontsize=9)
    return figure


def expected_moves(found: Transitions) -> Figure:
    """Draw an arrow from every patch to the mean of where it goes nearby."""
    side = math.isqrt(len(found.target))
    places, moves = coordinates(side) * (side - 1) + 0.5, Moves(side, ARROW_REACH)
    maps = {"target": found.target, "predicted": found.predicted}
    shown = {name: matrix for name, matrix in maps.items() if matrix is not None}
    figure, axes = panels(1, len(shown), "The mean move of every patch of frame t", inches=3.4)
    for axis, (name, matrix) in zip(axes[0], shown.items(), strict=True):
        near = matrix * (moves.classes < moves.count - 1)
        down, across = (near @ places - near.sum(dim=1, keepdim=True) * places).T
        axis.imshow(0.55 * picture(found.frames[0]), extent=(0, side, side, 0))
        in_patches = {"angles": "xy", "scale_units": "xy", "scale": 1}
        axis.quiver(places[:, 1], places[:, 0], across, down, color="white", **in_patches)
        axis.set_title(name, fontsize=9)
    return figure
