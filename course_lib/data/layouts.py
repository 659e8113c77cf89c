"""Recognises what kind of dataset a folder holds."""

from collections.abc import Iterable
from pathlib import Path

from course_lib.data.coco import CocoValidation, coco_train, is_coco
from course_lib.data.davis import Davis, DavisValidation, is_davis
from course_lib.data.files import ImageFiles, find_images
from course_lib.data.source import LabelledSource, Source
from course_lib.data.video_file import VIDEO_SUFFIXES, VideoFile
from course_lib.data.video_source import LabelledVideos, VideoSource
from course_lib.data.videos import Videos, find_videos
from course_lib.errors import CourseError


def require_folder(folder: Path, videos: bool) -> None:
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise CourseError(f"the data folder {folder} {problem}")
    if videos and is_coco(folder):
        raise CourseError(f"{folder} is COCO, which has no videos: it needs an image recipe")
    if not videos and is_davis(folder):
        raise CourseError(f"{folder} is DAVIS, a video dataset: it needs a video recipe")


def refuse_inner_dataset(folder: Path, files: Iterable[Path]) -> None:
    """Read as plain files, a dataset's validation split and masks would be trained on."""
    parents = {file.parent for file in files}
    inner = {above for parent in parents for above in parent.parents if folder in above.parents}
    for path in sorted(inner):
        for name, recognise in (("COCO", is_coco), ("DAVIS", is_davis)):
            if recognise(path):
                raise CourseError(
                    f"{folder} has a {name} dataset inside it; give {path} as the data"
                )


def open_train(folder: Path) -> Source:
    require_folder(folder, videos=False)
    if is_coco(folder):
        return coco_train(folder)
    paths = find_images(folder)
    if not paths:
        raise CourseError(f"the data folder {folder} holds no images")
    refuse_inner_dataset(folder, paths)
    return ImageFiles(folder.resolve().name, paths)


def open_validation(folder: Path) -> LabelledSource | None:
    """`None` for plain photos, which have no labels."""
    require_folder(folder, videos=False)
    return CocoValidation(folder) if is_coco(folder) else None


def is_video_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES


def open_train_videos(path: Path) -> VideoSource:
    """path: a dataset, a folder of videos, or a single video."""
    if is_video_file(path):
        return Videos(path.name, [VideoFile(path)])
    require_folder(path, videos=True)
    if is_davis(path):
        return Davis(path, "train")
    videos = find_videos(path)
    if not videos:
        raise CourseError(f"the data folder {path} holds no video files and no frames")
    refuse_inner_dataset(path, (video.files[0] for video in videos))
    return Videos(path.resolve().name, videos)


def open_validation_videos(path: Path) -> LabelledVideos | None:
    """`None` for plain videos, which have no labels."""
    if is_video_file(path):
        return None
    require_folder(path, videos=True)
    return DavisValidation(path) if is_davis(path) else None
