"""`traffic`: scenes that were built so that the similarity loss pays.

The ground is a loud mosaic, whose cells make up more of the features' variance than the things
do, so reconstruction spends its slots on them. But the cells stand still, and each class of thing
has a heading of its own, which a model can therefore tell from one frame.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from course_lib.data.dataset import Picture
from course_lib.data.synthetic.moving import MEETING_FRAME, MovingScene, Point
from course_lib.data.synthetic.things import (
    ANY,
    CLASSES,
    SIZE,
    Thing,
    pick_colour,
    pick_thing,
    sample,
)

# Down and across, in pixels a frame. A patch is 16 wide.
HEADINGS = {
    "car": (0, 16),
    "fish": (0, -16),
    "rocket": (-16, 0),
    "person": (16, 0),
    "boat": (16, 16),
}
RADII = (44, 64)
MARGIN = 160  # a thing that far outside the picture is out of sight, wherever the camera is
CELL_SIDE = 71  # the mosaic has a cell for each square of this side, on average
NOISES = (10, 14)  # the range of patterns without a direction or a period


class Lane(NamedTuple):
    """A straight line that leaves the picture on one side, and comes back on the other."""

    meeting: Point
    velocity: Point

    def at(self, frame: int) -> Point:
        """Return the position in a frame."""
        free = self.meeting + (frame - MEETING_FRAME) * self.velocity
        return (free + MARGIN) % (SIZE + 2 * MARGIN) - MARGIN


def paint_mosaic(rng: np.random.Generator, size: int) -> Picture:
    """Paint Voronoi cells, each with a strong colour and a noise of its own."""
    count, axis = round((size / CELL_SIDE) ** 2), np.arange(size, dtype=np.float32)
    y, x = axis[:, None], axis[None]
    centres = rng.uniform(0, size, (count, 2)).astype(np.float32)
    cells = np.argmin([(y - row) ** 2 + (x - column) ** 2 for row, column in centres], axis=0)
    colours = np.stack([pick_colour(rng, ANY) for _ in centres])
    shade = 1 - 0.6 * sample(rng.integers(*NOISES, count)[cells], y, x)
    return (colours[cells] * shade[..., None]).astype(np.uint8)


def traffic_scene(rng: np.random.Generator, camera_motion: bool) -> MovingScene:
    """Pick 2 to 4 things of different classes, which cross a mosaic."""
    things: list[Thing] = []
    lanes = []
    for name in rng.choice(list(HEADINGS), rng.integers(2, 5), replace=False):
        thing = pick_thing(rng, things, CLASSES.index(name))
        things.append(replace(thing, radius=rng.uniform(*RADII)))
        meeting = SIZE / 2 + 0.8 * (np.array(thing.centre) - SIZE / 2)
        lanes.append(Lane(meeting.astype(np.int64), np.array(HEADINGS[name])))
    return MovingScene(rng, things, lanes, paint_mosaic, camera_motion)
