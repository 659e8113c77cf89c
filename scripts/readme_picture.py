"""Draws the README's picture with the shipped checkpoints."""

from pathlib import Path

from course_lib import Segmenter
from course_lib.data.scenes import MovingScenes
from course_lib.lesson import real_photos
from course_lib.viz.figures import encode, grid
from course_lib.viz.own_files import as_rgb

PICTURE = Path(__file__).parents[1] / "docs" / "results.jpg"
PHOTOS = ("chickens", "coffee", "giraffes")  # in the public domain or CC0

if __name__ == "__main__":
    named = real_photos(336)
    photos = [named[name].permute(1, 2, 0).numpy() for name in PHOTOS]
    clip = list(Segmenter("clips").video(MovingScenes("moving", "validation", 1).frames(0)))
    found = [*map(Segmenter("photos").photo, photos), *clip[::3]]
    rows = {
        "picture": [as_rgb(objects.picture) for objects in found],
        "slots": [as_rgb(objects.overlay()) for objects in found],
    }
    captions = ["photo"] * len(photos) + [f"clip, frame {time}" for time in range(len(clip))[::3]]
    PICTURE.write_bytes(
        encode(grid("Found without labels, after minutes on a CPU", rows, captions))
    )
