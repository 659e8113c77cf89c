"""Generated videos as datasets. A video depends only on its kind, its split and its index."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from course_lib.data.moving import MovingScene
from course_lib.data.scenes import SPLITS, Split
from course_lib.data.source import Flow, Picture
from course_lib.data.video_source import LabelledVideos, VideosWithFlow


class MovingScenes(LabelledVideos, VideosWithFlow):
    def __init__(
        self,
        kind: Literal["moving", "look-alike"],
        split: Split,
        count: int,
        length: int = 8,
        camera_motion: bool = False,
    ) -> None:
        self.name = f"{kind} ({split})"
        self.titles = [f"scene {index} of {self.name}" for index in range(count)]
        self.stream, self.length = SPLITS.index(split), length
        self.look_alike = {"moving": False, "look-alike": True}[kind]
        self.camera_motion = camera_motion

    @cached_property
    def lengths(self) -> list[int]:
        return [self.length] * len(self)

    def scene(self, video: int) -> MovingScene:
        rng = np.random.default_rng([self.stream, range(len(self))[video]])
        return MovingScene(rng, self.look_alike, self.camera_motion)

    def frames(self, video: int, start: int = 0) -> Iterator[Picture]:
        return (image for image, _ in map(self.scene(video).draw, range(start, self.length)))

    def instances(self, video: int) -> Iterator[NDArray[np.int32]]:
        return (ids for _, ids in map(self.scene(video).draw, range(self.length)))

    def flows(self, video: int, start: int = 0) -> Iterator[Flow]:
        return map(self.scene(video).flow, range(start, self.length))

    @cached_property
    def fingerprint(self) -> str:
        """Includes real scenes, so that it follows any edit of the generator that shows."""
        digest = hashlib.sha256(f"{self.name} {len(self)} {self.length}".encode())
        for scene in map(self.scene, range(min(len(self), 32))):
            digest.update(scene.draw(0)[0].tobytes() + scene.places(self.length).tobytes())
        return digest.hexdigest()

    def check(self) -> None:
        """There are no files to be damaged."""
