"""Videos on disk as a dataset. Each is a file, or a folder of frames."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from course_lib.data.files import check_all, digest_files, find_files, find_images, read_image
from course_lib.data.source import Picture
from course_lib.data.video_file import VIDEO_SUFFIXES, VideoFile
from course_lib.data.video_source import VideoSource
from course_lib.errors import CourseError


def by_number(path: Path) -> list[str | int]:
    """A sort key that puts 2.png before 10.png."""
    parts = re.split(r"(\d+)", path.name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


class FrameFolder:
    def __init__(
        self, path: Path, files: list[Path], upright: bool = True, side: int | None = None
    ) -> None:
        self.path, self.files = path, sorted(files, key=by_number)
        self.upright, self.side = upright, side  # as for `read_image`

    def __len__(self) -> int:
        return len(self.files)

    def frames(self, start: int = 0) -> Iterator[Picture]:
        return (read_image(file, self.upright, self.side) for file in self.files[start:])

    def check(self) -> None:
        first = None
        for file, frame in zip(self.files, self.frames(), strict=True):
            size = f"{frame.shape[1]} x {frame.shape[0]} px"
            first = first or size
            if size != first:
                raise CourseError(
                    f"{file} is {size}, but {self.files[0].name} is {first}: "
                    "the images in one folder must be the frames of one video"
                )


def find_videos(folder: Path) -> list[VideoFile | FrameFolder]:
    """At any depth: every video file, and every folder that has images of its own."""
    frames = defaultdict(list)
    for path in find_images(folder):
        frames[path.parent].append(path)
    files = [VideoFile(path) for path in find_files(folder, VIDEO_SUFFIXES)]
    # Images that lie among video files are their thumbnails, or the photos of a camera roll.
    with_files = {video.path.parent for video in files}
    return [
        *files,
        *(FrameFolder(*found) for found in frames.items() if found[0] not in with_files),
    ]


class Videos(VideoSource):
    def __init__(self, name: str, videos: Sequence[VideoFile | FrameFolder]) -> None:
        self.name, self.videos = name, videos
        self.titles = [str(video.path) for video in videos]

    @cached_property
    def lengths(self) -> list[int]:
        check_all(len, self.videos)  # counts side by side, and names every damaged file
        return [len(video) for video in self.videos]

    def frames(self, video: int, start: int = 0) -> Iterator[Picture]:
        return self.videos[video].frames(start)

    @cached_property
    def fingerprint(self) -> str:
        grouping = str([len(video.files) for video in self.videos]).encode()
        files = [file for video in self.videos for file in video.files]
        return hashlib.sha256(grouping + digest_files(files)).hexdigest()

    def check(self) -> None:
        check_all(lambda video: video.check(), self.videos)
