"""Draws the README's picture with the shipped checkpoints."""

from pathlib import Path

from course_lib import Segmenter
from course_lib.lesson import MEDIA, photo_files
from course_lib.viz.figures import encode, grid
from course_lib.viz.own_files import as_rgb

PICTURE = Path(__file__).parents[1] / "docs" / "results.jpg"
PHOTOS = ("coffee", "lemurs", "horses")  # in the public domain or CC0
FRAMES = (0, 20, 40)

if __name__ == "__main__":
    segmenter, files = Segmenter("photos"), photo_files()
    video = list(Segmenter("videos").video(MEDIA / "cockatoo.mp4"))
    found = {name: segmenter.photo(files[name]) for name in PHOTOS}
    found |= {f"video, frame {time}": video[time] for time in FRAMES}
    rows = {
        "picture": [as_rgb(objects.picture) for objects in found.values()],
        "slots": [as_rgb(objects.overlay()) for objects in found.values()],
    }
    PICTURE.write_bytes(
        encode(grid("Found without labels, after minutes on a CPU", rows, list(found)))
    )
