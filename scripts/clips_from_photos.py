"""Makes a short clip of each photo by panning and zooming. The shipped `videos` trained on such."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from course_lib.data.images import read_image

FRAMES, SIZE = 3, 224
SMALLEST = 0.8  # the side of a view, as a share of the photo's shorter one


def write_clip(photo: Image.Image, folder: Path, generator: np.random.Generator) -> None:
    """Move steadily from one random square of the photo to another."""
    sides = min(photo.size) * generator.uniform(SMALLEST, 1, (2, 1))
    centre = generator.uniform(min(photo.size) / 2, np.array(photo.size) - min(photo.size) / 2)
    corners = centre - min(photo.size) / 2 + generator.random((2, 2)) * (min(photo.size) - sides)
    first, last = np.hstack([corners, corners + sides])
    folder.mkdir(parents=True)
    for time, box in enumerate(np.linspace(first, last, FRAMES)):
        photo.resize((SIZE, SIZE), box=tuple(box)).save(folder / f"{time:05}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--every", type=int, default=1, help="take only one photo in so many")
    options, generator = parser.parse_args(), np.random.default_rng(0)
    for file in sorted(options.photos.glob("*.jpg"))[:: options.every]:
        write_clip(Image.fromarray(read_image(file)), options.out / file.stem, generator)
