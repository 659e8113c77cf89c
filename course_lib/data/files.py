"""Image files on disk as a dataset."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from course_lib.data.source import Picture, Source
from course_lib.errors import CourseError
from course_lib.threads import ahead

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".apng", ".gif", ".webp", ".avif", ".bmp"}
SUFFIXES |= {".tif", ".tiff", ".heic", ".heif", ".hif"}
MOST_PIXELS = 250_000_000  # phones take up to 200 megapixels
TOO_LARGE = f"it has over {MOST_PIXELS // 10**6} megapixels"
THREADS = 8

Item = TypeVar("Item")


@cache
def set_up_pillow() -> None:
    """Pillow warns above its limit, and refuses a file above twice that by its header alone."""
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    if find_spec("pillow_heif"):  # a bare GPU node may not have it
        import_module("pillow_heif").register_heif_opener()


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    set_up_pillow()
    try:
        with Image.open(path) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise CourseError(f"cannot read the image {path}: {TOO_LARGE}") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise CourseError(f"cannot read the image {path}: {reason}") from error


def as_shown(image: Image.Image, upright: bool = True) -> Picture:
    """As a viewer shows it, on white. Without `upright`, its EXIF rotation is left unapplied."""
    image = ImageOps.exif_transpose(image) if upright else image
    if image.mode in ("I", "F"):
        raise ValueError("its numbers have 32 bits and no stated range; save it with 8 or 16")
    if image.mode.startswith("I;16"):  # `convert` would clip 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def read_image(path: Path, upright: bool = True, side: int | None = None) -> Picture:
    """With `side`, a JPEG may come smaller, down to a short side of that, which is far quicker."""
    with opened_image(path) as stored:
        if side is not None:
            stored.draft(None, (side, side))
        return as_shown(stored, upright)


def by_number(path: Path) -> list[str | int]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"(\d+)", path.name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def find_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """At any depth, in a fixed order, without hidden files and folders."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def find_images(folder: Path) -> list[Path]:
    return find_files(folder, SUFFIXES)


def digest_files(paths: list[Path]) -> bytes:
    """Of the bytes themselves: dates and sizes miss some edits, and change with every copy."""

    def digest(path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise CourseError(f"cannot read {path}: {error.strerror}") from error

    return b"".join(ahead(digest, paths, THREADS))


def check_all(read: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Read every item, and report those that fail in one error."""

    def problem(item: Item) -> str | None:
        try:
            read(item)
        except CourseError as error:
            return str(error)
        return None

    if problems := list(filter(None, ahead(problem, items, THREADS))):
        more = [f"and {len(problems) - 5} more"] if len(problems) > 5 else []
        raise CourseError("\n".join(problems[:5] + more))


def coco_id(path: Path) -> int | None:
    """COCO names an image by its id, in twelve digits."""
    return int(path.stem) if len(path.stem) == 12 and path.stem.isdecimal() else None


class ImageFiles(Source):
    def __init__(self, name: str, paths: list[Path], upright: bool = True) -> None:
        self.name = name
        self.paths = paths
        self.upright = upright

    def __len__(self) -> int:
        return len(self.paths)

    def image(self, index: int) -> Picture:
        return read_image(self.paths[index], self.upright)

    @cached_property
    def coco_ids(self) -> frozenset[int]:
        return frozenset(filter(None, map(coco_id, self.paths)))

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(bytes([self.upright]) + digest_files(self.paths)).hexdigest()

    def check(self) -> None:
        check_all(self.image, range(len(self)))
