"""Generated scenes as datasets. A scene depends only on its kind, its split and its index."""

import hashlib
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from course_lib.data import shapes, things
from course_lib.data.source import LabelledSource, Labels, Picture

SceneKind = Literal["shapes", "things"]
Split = Literal["train", "validation"]
SPLITS = get_args(Split)


class Scenes(LabelledSource):
    def __init__(self, kind: SceneKind, split: Split, count: int) -> None:
        self.name = f"{kind} ({split})"
        self.count = count
        self.stream = SPLITS.index(split)
        self.draw, classes = {
            "shapes": (shapes.draw, shapes.CLASSES),
            "things": (things.draw, things.CLASSES),
        }[kind]
        self.class_names = dict(enumerate(classes, start=1))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Picture, Labels]:
        return self.draw(np.random.default_rng([self.stream, range(self.count)[index]]))

    def image(self, index: int) -> Picture:
        return self[index][0]

    def labels(self, index: int) -> Labels:
        return self[index][1]

    @cached_property
    def fingerprint(self) -> str:
        """Includes real scenes, so that it follows any edit of the generator that shows."""
        digest = hashlib.sha256(f"{self.name} {self.count}".encode())
        for index in range(min(self.count, 64)):
            digest.update(self.image(index).tobytes())
        return digest.hexdigest()

    def check(self) -> None:
        """There are no files to be damaged."""
