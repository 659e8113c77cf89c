"""Decodes an image as a viewer would show it."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from course_lib.data.source import Picture
from course_lib.errors import CourseError

MOST_PIXELS = 250_000_000  # phones take up to 200 megapixels
TOO_LARGE = f"it has over {MOST_PIXELS // 10**6} megapixels"
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}  # by EXIF orientation


@cache
def set_up_pillow() -> None:
    """Pillow warns above its limit, and refuses a file above twice that by its header alone."""
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    if find_spec("pillow_heif"):  # a bare GPU node may not have it
        import_module("pillow_heif").register_heif_opener()


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Pillow's decoders meet a damaged file with almost any kind of exception."""
    try:
        yield
    except (CourseError, MemoryError):
        raise
    except Exception as error:
        reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        reason = TOO_LARGE if isinstance(error, Image.DecompressionBombError) else reason
        raise CourseError(f"cannot read the image {name}: {reason}") from error


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    set_up_pillow()
    with decoding(path), Image.open(path) as image:
        yield image


def turned_upright(image: Image.Image) -> Image.Image:
    """`exif_transpose` also rewrites all other tags, and fails on any that is mistyped."""
    image.load()  # a TIFF turns itself here
    with suppress(SyntaxError, struct.error):  # viewers pass over EXIF that they can't read
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in TURNS:
            return image.transpose(Image.Transpose[TURNS[orientation]])
    return image


def as_shown(image: Image.Image, upright: bool = True) -> Picture:
    """As a viewer shows it, on white. Without `upright`, its EXIF rotation is left unapplied."""
    image = turned_upright(image) if upright else image
    if image.mode in ("I", "F"):
        raise ValueError("its numbers have 32 bits and no stated range; save it with 8 or 16")
    if image.mode.startswith("I;16"):  # `convert` would clip 16-bit grey to white
        deep = np.asarray(image)
        grey = np.where(deep == image.info.get("transparency", -1), 255, deep >> 8)
        image = Image.fromarray(grey.astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: Path, upright: bool = True, side: int | None = None) -> Picture:
    """With `side`, a JPEG may come smaller, down to a short side of that, which is far quicker."""
    with opened_image(path) as stored:
        if side is not None:
            stored.draft(None, (side, side))
        return as_shown(stored, upright)
