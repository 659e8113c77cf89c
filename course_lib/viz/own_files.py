"""For a reader's own photos and videos: an upload box, and pictures of what was found in them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, islice
from pathlib import Path, PureWindowsPath

import ipywidgets
import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from course_lib.files import write_whole
from course_lib.segmenting.objects import Objects, as_palette_image
from course_lib.viz.codes import LARGEST, SMALLEST
from course_lib.viz.grids import grid, play_frames
from course_lib.viz.pictures import RGB, lit
from course_lib.viz.widgets import show_widget

SIDE = 224  # px, of what is drawn


def keep_upload(folder: Path, name: str, content: bytes) -> Path:
    """A second file of one name gets a number, and replaces nothing."""
    first = folder / PureWindowsPath(name).name  # which knows both kinds of slash
    paths = (first if n == 1 else first.with_stem(f"{first.stem} ({n})") for n in count(1))
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)
    return path


def upload_box(folder: str | Path) -> None:
    button, said = ipywidgets.FileUpload(multiple=True), ipywidgets.Label()

    def save(_: object) -> None:
        kept = [keep_upload(Path(folder), file.name, bytes(file.content)) for file in button.value]
        said.value = f"Saved {', '.join(path.name for path in kept)}. Now run the cells below."

    button.observe(save, names="value")
    stand_in = {"text/plain": "(An upload button appears when you run this.)"}
    show_widget(ipywidgets.HBox([button, said]), stand_in)


def small(image: Image.Image, resample: int = Image.Resampling.BICUBIC) -> Image.Image:
    return ImageOps.contain(image, (SIDE, SIDE), resample)


def as_rgb(image: Image.Image) -> RGB:
    return np.asarray(small(image)) / 255


def region(objects: Objects, slot: int) -> RGB:
    """The picture, dark wherever `slot` loses."""
    ids = small(as_palette_image(objects.picture_masks()), Image.Resampling.NEAREST)
    return lit(as_rgb(objects.picture), np.asarray(ids) == slot)


def overlays(found: Mapping[str, Objects], title: str) -> Figure:
    rows = {
        "picture": [as_rgb(objects.picture) for objects in found.values()],
        "slots": [as_rgb(objects.overlay()) for objects in found.values()],
    }
    return grid(title, rows, [name[-24:] for name in found])


def regions_by_code(found: Iterable[Objects]) -> dict[int, list[tuple[Objects, int]]]:
    """For each code, commonest first, the object-sized regions whose slot chose it."""
    regions = [
        (int(objects.codes[slot]), objects, slot)
        for objects in found
        if objects.codes is not None
        for slot, share in enumerate(objects.soft_masks.mean(dim=(1, 2)))
        if SMALLEST <= share <= LARGEST
    ]
    codes = Counter(code for code, *_ in regions).most_common()
    return {code: [(o, slot) for c, o, slot in regions if c == code] for code, _ in codes}


def play_overlays(frames: Sequence[Objects], most: int = 60) -> None:
    pictures = [small(objects.overlay()) for objects in islice(frames, most)]
    play_frames(pictures, "The video, tinted by slot", 150)
