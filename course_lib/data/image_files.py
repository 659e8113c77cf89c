"""Image files on disk as a dataset."""

import hashlib
from functools import cached_property
from pathlib import Path

from course_lib.data.files import check_all, digest_files
from course_lib.data.images import read_image
from course_lib.data.source import Picture, Source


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
