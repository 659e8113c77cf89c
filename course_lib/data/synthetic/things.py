"""`things`: 2 to 5 objects made of unlike parts, overlapping on a textured ground, at 224 px."""

import math
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from course_lib.data.dataset import Labels, Picture

SIZE = 224
RADII = (36, 60)
MAX_TILT = math.radians(25)
TILE = 128
BLOTCHES = (10, 11, 12)  # noise with no direction or period, in which any motion shows
TEMPLATE_SIZE = 200

Outline = list[tuple[float, float]]


class Paint(NamedTuple):
    """Ranges of hue, saturation and value, from which each object picks its own colour."""

    hue: tuple[float, float]
    saturation: tuple[float, float]
    value: tuple[float, float]


ANY = Paint((0, 1), (0.5, 1), (0.6, 1))
PALE = Paint((0, 1), (0.05, 0.3), (0.85, 1))
DARK = Paint((0, 1), (0, 0.5), (0.08, 0.3))
GLASS = Paint((0.5, 0.6), (0.15, 0.5), (0.85, 1))
WOOD = Paint((0.04, 0.11), (0.5, 0.9), (0.35, 0.75))
LEAF = Paint((0.18, 0.42), (0.55, 1), (0.4, 0.85))
FIRE = Paint((0, 0.16), (0.75, 1), (0.85, 1))
SKIN = Paint((0.04, 0.1), (0.25, 0.65), (0.45, 1))
GROUND = Paint((0, 1), (0.1, 0.5), (0.35, 0.85))


def polygon(*xy: float) -> Outline:
    """Make an outline from its corners x, y, x, y, ..."""
    return list(zip(xy[::2], xy[1::2], strict=True))


def box(left: float, top: float, right: float, bottom: float) -> Outline:
    """Make the outline of a rectangle."""
    return polygon(left, top, right, top, right, bottom, left, bottom)


def oval(x: float, y: float, across: float, down: float | None = None, turn: float = 1) -> Outline:
    """Make the outline of an ellipse, or with `turn=0.5` of its upper half."""
    angles = np.linspace(0, -2 * math.pi * turn, 40)
    return [(x + across * math.cos(a), y + (down or across) * math.sin(a)) for a in angles]


PETALS = [oval(50 + 22 * math.cos(a), 35 + 22 * math.sin(a), 13) for a in np.arange(7) * 0.8976]

# The ten classes on a 100 x 100 canvas (x, y down). Parts are painted in order, later ones on top.
# fmt: off
PARTS: dict[str, list[tuple[Paint, list[Outline]]]] = {
    "car": [
        (ANY, [polygon(0, 48, 18, 44, 28, 20, 68, 20, 80, 44, 100, 50, 100, 72, 0, 72)]),
        (GLASS, [polygon(25, 44, 32, 25, 46, 25, 46, 44), polygon(51, 44, 51, 25, 65, 25, 74, 44)]),
        (DARK, [oval(24, 72, 14), oval(76, 72, 14)]),
        (PALE, [oval(24, 72, 6), oval(76, 72, 6)]),
    ],
    "house": [
        (PALE, [box(14, 44, 86, 96)]),
        (ANY, [polygon(2, 46, 50, 4, 98, 46), box(68, 10, 79, 34)]),
        (WOOD, [box(24, 60, 44, 96)]),
        (DARK, [box(54, 56, 65, 66), box(67, 56, 78, 66), box(54, 68, 65, 78),
                box(67, 68, 78, 78)]),
    ],
    "tree": [
        (WOOD, [polygon(40, 50, 60, 50, 61, 88, 70, 100, 30, 100, 39, 88)]),
        (LEAF, [oval(50, 24, 25), oval(27, 42, 22), oval(73, 42, 22), oval(50, 46, 20)]),
        (FIRE, [oval(44, 18, 6), oval(24, 42, 6), oval(54, 44, 6), oval(76, 38, 6)]),
    ],
    "boat": [
        (DARK, [box(47, 2, 53, 72)]),
        (PALE, [polygon(53, 2, 94, 66, 53, 66)]),
        (ANY, [polygon(47, 12, 47, 66, 10, 66)]),
        (WOOD, [polygon(0, 68, 100, 68, 82, 96, 16, 96)]),
    ],
    "person": [
        (DARK, [polygon(32, 60, 68, 60, 73, 100, 55, 100, 50, 76, 45, 100, 27, 100)]),
        (SKIN, [oval(50, 16, 15), oval(14, 58, 7), oval(86, 58, 7)]),
        (ANY, [polygon(32, 29, 68, 29, 91, 50, 80, 59, 68, 48, 68, 64, 32, 64, 32, 48, 20, 59,
                       9, 50)]),
        (WOOD, [oval(50, 12, 16, 12, turn=0.5)]),
        (DARK, [oval(44, 17, 2), oval(56, 17, 2)]),
    ],
    "fish": [
        (ANY, [polygon(28, 50, 0, 22, 7, 50, 0, 78), polygon(38, 32, 42, 10, 72, 28),
               polygon(42, 68, 44, 88, 68, 72)]),
        (ANY, [oval(60, 50, 40, 25)]),
        (PALE, [oval(82, 44, 8), oval(52, 50, 5, 24)]),
        (DARK, [oval(83, 44, 4)]),
    ],
    "rocket": [
        (FIRE, [polygon(36, 76, 64, 76, 62, 90, 50, 100, 38, 90)]),
        (ANY, [polygon(32, 48, 10, 74, 10, 88, 32, 76), polygon(68, 48, 90, 74, 90, 88, 68, 76),
               polygon(31, 26, 39, 10, 50, 0, 61, 10, 69, 26)]),
        (PALE, [box(31, 26, 69, 77)]),
        (DARK, [oval(50, 44, 11)]),
        (GLASS, [oval(50, 44, 7)]),
    ],
    "flower": [
        (LEAF, [box(45, 55, 55, 100), polygon(50, 97, 24, 92, 12, 72, 38, 76),
                polygon(50, 97, 76, 92, 88, 72, 62, 76)]),
        (ANY, PETALS),
        (FIRE, [oval(50, 35, 14)]),
    ],
    "ice cream": [
        (WOOD, [polygon(24, 48, 76, 48, 50, 100)]),
        (PALE, [oval(35, 40, 18), oval(65, 40, 18)]),
        (ANY, [oval(50, 22, 19, 17)]),
        (FIRE, [oval(50, 6, 6)]),
    ],
    "mushroom": [
        (PALE, [polygon(36, 50, 64, 50, 70, 88, 62, 96, 38, 96, 30, 88)]),
        (ANY, [oval(50, 54, 48, 48, turn=0.5)]),
        (PALE, [oval(28, 36, 8), oval(52, 22, 8), oval(72, 40, 9), oval(49, 44, 5)]),
    ],
}
# fmt: on
CLASSES = tuple(PARTS)


@cache
def template(name: str) -> NDArray[np.uint8]:
    """Paint a class as a map of part numbers from 1, inside a border of zeros."""
    canvas = Image.new("L", (TEMPLATE_SIZE, TEMPLATE_SIZE))
    pen = ImageDraw.Draw(canvas)
    scale = (TEMPLATE_SIZE - 1) / 100
    for part, (_, outlines) in enumerate(PARTS[name], start=1):
        for outline in outlines:
            pen.polygon([(x * scale, y * scale) for x, y in outline], fill=part)
    parts = np.array(canvas)
    parts[[0, -1]] = parts[:, [0, -1]] = 0
    return parts


@cache
def patterns() -> NDArray[np.float32]:
    """Make stripes, checks, dots and several noises, as [pattern, TILE, TILE] in [0, 1]."""
    y, x = 2 * np.pi * np.mgrid[:TILE, :TILE] / TILE
    bank = []
    for repeats in (6, 10):
        down, across = np.sin(repeats * y), np.sin(repeats * x)
        diagonal = np.sin(repeats * (x + y))
        for wave in (down, across, diagonal, down * across, down + across - 1):
            bank.append(0.5 + 2 * wave)

    rng = np.random.default_rng(0)
    cycles = np.fft.fftfreq(TILE, 1 / TILE)
    for down, across in ((4, 4), (8, 8), (14, 14), (24, 24), (3, 24), (24, 3), (6, 16), (16, 6)):
        low_pass = np.exp(-((cycles[:, None] / down) ** 2) - (cycles / across) ** 2)
        noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(TILE, TILE))) * low_pass).real
        bank.append(0.5 + 0.3 * noise / noise.std())
    return np.clip(bank, 0, 1).astype(np.float32)


def sample(
    pattern: NDArray[np.int64] | int, y: NDArray[np.floating], x: NDArray[np.floating]
) -> NDArray[np.float32]:
    """Look up a pattern, or one pattern per point, at coordinates in texels."""
    return patterns()[pattern, np.floor(y).astype(int) % TILE, np.floor(x).astype(int) % TILE]


@dataclass(frozen=True)
class Thing:
    """One object of a scene: its class, its pose, and how each of its parts looks."""

    kind: int  # an index into CLASSES
    centre: tuple[float, float]  # (y, x) in pixels
    radius: float
    tilt: float
    mirrored: bool
    colours: NDArray[np.float32]  # [part, 3]
    patterns: NDArray[np.int64]  # [part]
    contrasts: NDArray[np.float32]  # [part]


def pick_colour(rng: np.random.Generator, paint: Paint) -> NDArray[np.float32]:
    """Pick a random RGB colour from a paint's ranges."""
    return 255 * np.array(hsv_to_rgb(*(rng.uniform(*span) for span in paint)), np.float32)


def pick_thing(rng: np.random.Generator, others: list[Thing], kind: int | None = None) -> Thing:
    """Pick a random thing, which may cover part of the others but not sit on top of one."""
    for _ in range(100):
        radius = rng.uniform(*RADII)
        y, x = rng.uniform(0.7 * radius, SIZE - 0.7 * radius, 2)
        if all(math.dist((y, x), o.centre) > 0.6 * (radius + o.radius) for o in others):
            break
    kind = int(rng.integers(len(CLASSES))) if kind is None else kind
    parts = PARTS[CLASSES[kind]]
    return Thing(
        kind=kind,
        centre=(float(y), float(x)),
        radius=radius,
        tilt=rng.uniform(-MAX_TILT, MAX_TILT),
        mirrored=bool(rng.integers(2)),
        colours=np.stack([pick_colour(rng, paint) for paint, _ in parts]),
        patterns=rng.integers(len(patterns()), size=len(parts)),
        contrasts=rng.uniform(0.05, 0.35, len(parts)).astype(np.float32),
    )


def rotate(
    y: NDArray[np.float32], x: NDArray[np.float32], angle: float, scale: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Turn and scale the grid of rows `y` and columns `x`."""
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    return cos * y[:, None] - sin * x, sin * y[:, None] + cos * x


def paint_ground(rng: np.random.Generator, size: int = SIZE) -> Picture:
    """Paint two colours blended by a slope and a pattern, with a second pattern as shading."""
    axis = np.arange(size, dtype=np.float32) - size / 2
    y, x = rotate(axis, axis, rng.uniform(0, math.tau), rng.uniform(0.6, 1.2))
    coarse, fine = (int(index) for index in rng.integers(len(patterns()), size=2))
    blend = np.clip(0.25 + y / SIZE + 0.5 * sample(coarse, y / 2, x / 2), 0, 1)
    shade = 1 - rng.uniform(0.15, 0.35) * sample(fine, x, y)
    weights = np.stack([blend * shade, (1 - blend) * shade], axis=-1)
    colours = np.stack([pick_colour(rng, GROUND), pick_colour(rng, GROUND)])
    return (weights.reshape(-1, 2) @ colours).reshape(size, size, 3).astype(np.uint8)


def paint_thing(thing: Thing, instance: int, image: Picture, instances: NDArray[np.int32]) -> None:
    """Paint a thing into `image`, and its number `instance` into `instances`."""
    reach = thing.radius * math.sqrt(2)
    window = tuple(slice(max(int(c - reach), 0), int(c + reach) + 1) for c in thing.centre)
    axis = np.arange(SIZE, dtype=np.float32) + 0.5
    rows, columns = (axis[span] - c for span, c in zip(window, thing.centre, strict=True))
    scale = TEMPLATE_SIZE / (2 * thing.radius)
    y, x = rotate(rows, -columns if thing.mirrored else columns, thing.tilt, scale)
    row, column = (np.clip(t + TEMPLATE_SIZE / 2, 0, TEMPLATE_SIZE - 1).astype(int) for t in (y, x))
    parts = template(CLASSES[thing.kind])[row, column]

    covered = parts > 0
    part = parts[covered] - 1
    # Textures are read in the thing's own frame, so they turn and move with it.
    texture = sample(thing.patterns[part], y[covered] / 2, x[covered] / 2)
    image[window][covered] = thing.colours[part] * (1 - thing.contrasts[part] * texture)[:, None]
    instances[window][covered] = instance


def draw(rng: np.random.Generator) -> tuple[Picture, Labels]:
    """Paint one random scene, and return it with its labels."""
    image = paint_ground(rng)
    instances = np.zeros((SIZE, SIZE), np.int32)
    things: list[Thing] = []
    for instance in range(1, rng.integers(2, 6) + 1):
        things.append(pick_thing(rng, things))
        paint_thing(things[-1], instance, image, instances)
    classes = np.array([0, *(thing.kind + 1 for thing in things)], np.int32)
    return image, Labels(instances, classes[instances])
