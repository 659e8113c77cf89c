"""Recognises what kind of dataset a folder holds."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from course_lib.data.clevr import Clevr6, is_clevr
from course_lib.data.coco import CocoValidation, coco_train, is_coco
from course_lib.data.davis import Davis, DavisValidation, is_davis
from course_lib.data.image_files import ImageFiles
from course_lib.data.movi import MoviFrames, is_movi, movi_videos
from course_lib.data.reading import Reading
from course_lib.data.source import LabelledSource, Source
from course_lib.data.video_source import LabelledVideos, VideoSource
from course_lib.data.videos import Videos, find_media, find_videos, is_video, open_video
from course_lib.data.voc import VocValidation, is_voc, voc_train
from course_lib.data.ytvis import YouTubeVIS, is_ytvis
from course_lib.errors import CourseError

Train = TypeVar("Train", covariant=True)
Validation = TypeVar("Validation", covariant=True)
PLAIN = Reading()


class Layout(NamedTuple, Generic[Train, Validation]):
    name: str
    recognise: Callable[[Path], bool]
    train: Callable[[Path, Reading], Train]
    validation: Callable[[Path, Reading], Validation]


def by_split(
    name: str, recognise: Callable[[Path], bool], reader: Callable[..., Validation]
) -> Layout[Validation, Validation]:
    return Layout(name, recognise, *(partial(reader, split=s) for s in ("train", "validation")))


IMAGES: list[Layout[Source, LabelledSource]] = [
    Layout("COCO", is_coco, coco_train, CocoValidation),
    Layout("VOC", is_voc, voc_train, VocValidation),
    by_split("MOVi", is_movi, MoviFrames),
    by_split("CLEVR", is_clevr, Clevr6),
]
VIDEOS: list[Layout[VideoSource, LabelledVideos]] = [
    Layout("DAVIS", is_davis, Davis, DavisValidation),
    by_split("MOVi", is_movi, movi_videos),
    by_split("YouTube-VIS", is_ytvis, YouTubeVIS),
]


def layout_of(
    folder: Path, layouts: list[Layout[Train, Validation]]
) -> Layout[Train, Validation] | None:
    """`None` for plain photos or videos."""
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise CourseError(f"the data folder {folder} {problem}")
    for layout in layouts:
        if layout.recognise(folder):
            return layout
    for others, needed in ((IMAGES, "an image"), (VIDEOS, "a video")):
        for other in others:
            if other.recognise(folder):
                raise CourseError(f"{folder} is {other.name}: it needs {needed} recipe")
    return None


def refuse_inner_dataset(folder: Path, files: Iterable[Path]) -> None:
    """Read as plain files, a dataset's validation split and masks would be trained on."""
    parents = {file.parent for file in files}
    inner = {above for parent in parents for above in parent.parents if folder in above.parents}
    for path in sorted(inner) or sorted(filter(Path.is_dir, folder.iterdir())):
        for layout in (*IMAGES, *VIDEOS):
            if layout.recognise(path):
                raise CourseError(
                    f"{folder} has a {layout.name} dataset inside it; give {path} as the data"
                )


def open_train(folder: Path, reading: Reading = PLAIN) -> Source:
    if layout := layout_of(folder, IMAGES):
        return layout.train(folder, reading)
    paths, _ = find_media(folder)
    refuse_inner_dataset(folder, paths)
    if not paths:
        raise CourseError(f"the data folder {folder} holds no images")
    return ImageFiles(folder.resolve().name, paths)


def open_validation(folder: Path, reading: Reading = PLAIN) -> LabelledSource | None:
    """`None` for plain photos, which have no labels."""
    layout = layout_of(folder, IMAGES)
    return layout.validation(folder, reading) if layout else None


def is_video_file(path: Path) -> bool:
    return path.is_file() and is_video(path)


def open_train_videos(path: Path, reading: Reading = PLAIN) -> VideoSource:
    """path: a dataset, a folder of videos, or a single video."""
    if is_video_file(path):
        return Videos(path.name, [open_video(path)])
    if layout := layout_of(path, VIDEOS):
        return layout.train(path, reading)
    videos = find_videos(path)
    refuse_inner_dataset(path, (video.files[0] for video in videos))
    if not videos:
        raise CourseError(f"the data folder {path} holds no video files and no frames")
    return Videos(path.resolve().name, videos)


def open_validation_videos(path: Path, reading: Reading = PLAIN) -> LabelledVideos | None:
    """`None` for plain videos, which have no labels."""
    layout = None if is_video_file(path) else layout_of(path, VIDEOS)
    return layout.validation(path, reading) if layout else None
