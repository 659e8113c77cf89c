"""Image files on disk as a dataset."""

import hashlib
import os
import re
import struct
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image

from course_lib.data.source import Picture, Source
from course_lib.errors import CourseError
from course_lib.threads import ahead

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".apng", ".gif", ".webp", ".avif", ".bmp"}
SUFFIXES |= {".tif", ".tiff", ".heic", ".heif", ".hif"}
MOST_PIXELS = 250_000_000  # phones take up to 200 megapixels
TOO_LARGE = f"it has over {MOST_PIXELS // 10**6} megapixels"
TURNS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}
TURNS |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}  # by EXIF orientation
THREADS, MOST_NAMED = 8, 50

Item = TypeVar("Item")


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


def by_number(path: Path) -> list[str | int]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"(\d+)", path.name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def find_files(folder: Path, suffixes: set[str]) -> list[Path]:
    """At any depth and through links, in a fixed order, without hidden files and folders."""

    def refuse(error: OSError) -> None:
        raise CourseError(f"cannot read the folder {error.filename}: {error.strerror}") from error

    if not folder.is_dir():
        return []
    found, seen = [], {folder.resolve(), *folder.resolve().parents}  # a link may lead back up
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        inner = {Path(parent, n).resolve(): n for n in sorted(folders) if not n.startswith(".")}
        folders[:] = [name for place, name in inner.items() if place not in seen]
        seen |= inner.keys()
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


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
        more = [f"and {len(problems) - MOST_NAMED} more"] if len(problems) > MOST_NAMED else []
        raise CourseError("\n".join(problems[:MOST_NAMED] + more))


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
