"""`moving` and `look-alike`: things that slide past each other, with exact masks and flow.

Everything moves by whole pixels, so a pixel that stays in sight keeps its colour exactly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from course_lib.data.dataset import Flow, Picture
from course_lib.data.synthetic.things import (
    ANY,
    BLOTCHES,
    SIZE,
    Thing,
    paint_ground,
    paint_thing,
    pick_colour,
    pick_thing,
)

SPEEDS = (6, 16)  # pixels a frame; a patch is 16 wide
STILL_SHARE = 0.2
MEETING_FRAME = 4  # here the things stand as in a `things` scene
CAMERA_SPEEDS = (2, 6)
CAMERA_REACH = 48

Point = NDArray[np.int64]  # (y, x)


class Sprite(NamedTuple):
    """The pixels of one thing, cut to its bounding box."""

    colours: Picture
    covered: NDArray[np.bool_]
    corner: Point  # the box's top left, from the thing's centre


class Route(Protocol):
    """Where a thing's centre goes."""

    def at(self, frame: int) -> Point:
        """Return the position in a frame."""


class Path(NamedTuple):
    """A straight line that is reflected at 0 and at `limit`."""

    meeting: Point
    velocity: Point
    limit: int

    def at(self, frame: int) -> Point:
        """Return the position in a frame."""
        free = self.meeting + (frame - MEETING_FRAME) * self.velocity
        return self.limit - np.abs(free % (2 * self.limit) - self.limit)


def pick_velocity(rng: np.random.Generator, speeds: tuple[int, int]) -> Point:
    """Pick a random direction and speed, in whole pixels a frame."""
    angle, speed = rng.uniform(0, math.tau), rng.uniform(*speeds)
    return np.rint([speed * math.sin(angle), speed * math.cos(angle)]).astype(np.int64)


def pick_things(rng: np.random.Generator, look_alike: bool) -> list[Thing]:
    """Pick 2 to 5 things. Look-alikes share a colour and a pattern, and stand close together."""
    things: list[Thing] = []
    for _ in range(rng.integers(2, 6)):
        thing = pick_thing(rng, things)
        for _ in range(100 if look_alike and things else 0):
            if any(
                math.dist(thing.centre, o.centre) < 0.8 * (thing.radius + o.radius) for o in things
            ):
                break
            thing = pick_thing(rng, things)
        things.append(thing)
    if not look_alike:
        return things
    colour, pattern = pick_colour(rng, ANY), rng.choice(BLOTCHES)
    contrast = rng.uniform(0.6, 0.9)
    return [
        replace(
            thing,
            colours=np.full_like(thing.colours, colour),
            patterns=np.full_like(thing.patterns, pattern),
            contrasts=np.full_like(thing.contrasts, contrast),
        )
        for thing in things
    ]


def cut_out(thing: Thing) -> Sprite:
    """Paint a thing alone, and cut it to its bounding box."""
    image, covered = np.zeros((SIZE, SIZE, 3), np.uint8), np.zeros((SIZE, SIZE), np.int32)
    paint_thing(replace(thing, centre=(SIZE / 2, SIZE / 2)), 1, image, covered)
    rows, columns = (np.flatnonzero(covered.any(axis=axis)) for axis in (1, 0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return Sprite(image[box], covered[box] > 0, np.array([rows[0], columns[0]]) - SIZE // 2)


class MovingScene:
    """One scene, which has a frame for every number."""

    def __init__(
        self,
        rng: np.random.Generator,
        things: Sequence[Thing],
        paths: Sequence[Route],
        paint: Callable[[np.random.Generator, int], Picture],
        camera_motion: bool,
    ) -> None:
        self.sprites, self.paths = [cut_out(thing) for thing in things], paths
        self.reach = CAMERA_REACH if camera_motion else 0
        self.ground = paint(rng, SIZE + 2 * self.reach)
        pan = np.where(camera_motion, pick_velocity(rng, CAMERA_SPEEDS), 0)
        self.camera = Path(np.full(2, self.reach), pan, 2 * CAMERA_REACH)

    def places(self, frame: int) -> Point:
        """Return where the ground's corner and each thing's centre are, as [1 + thing, 2]."""
        centres = [self.reach + path.at(frame) for path in self.paths]
        return np.stack([np.zeros(2, np.int64), *centres]) - self.camera.at(frame)

    def draw(self, frame: int) -> tuple[Picture, NDArray[np.int32]]:
        """Paint one frame, and return it with the instance of each pixel."""
        (top, left), centres = self.camera.at(frame), self.places(frame)[1:]
        image = self.ground[top : top + SIZE, left : left + SIZE].copy()
        instances = np.zeros((SIZE, SIZE), np.int32)
        for instance, (sprite, centre) in enumerate(zip(self.sprites, centres, strict=True), 1):
            corner = centre + sprite.corner
            low, high = (np.clip(end, 0, SIZE) for end in (corner, corner + sprite.covered.shape))
            window = tuple(map(slice, low, high))
            if (high > low).all():
                visible = tuple(map(slice, low - corner, high - corner))
                covered = sprite.covered[visible]
                np.copyto(image[window], sprite.colours[visible], where=covered[..., None])
                instances[window][covered] = instance
        return image, instances

    def flow(self, frame: int) -> Flow:
        """Return each pixel's move from this frame to the next."""
        moves = self.places(frame + 1) - self.places(frame)
        return moves.astype(np.float32).take(self.draw(frame)[1], axis=0)


def moving_scene(
    rng: np.random.Generator, camera_motion: bool, look_alike: bool = False
) -> MovingScene:
    """Pick things that each slide in a random direction, and turn back at the border."""
    things = pick_things(rng, look_alike)
    still = rng.random(len(things)) < STILL_SHARE
    still[rng.integers(len(things))] = False
    velocities = [np.where(stands, 0, pick_velocity(rng, SPEEDS)) for stands in still]
    paths = [
        Path(np.array(thing.centre, np.int64), velocity, SIZE)
        for thing, velocity in zip(things, velocities, strict=True)
    ]
    return MovingScene(rng, things, paths, paint_ground, camera_motion)
