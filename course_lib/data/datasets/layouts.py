"""Recognises what kind of dataset a folder holds."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from course_lib.data.dataset import (
    ImageDataset,
    LabelledImageDataset,
    LabelledVideoDataset,
    ReadOptions,
    VideoDataset,
)
from course_lib.data.datasets.clevr import Clevr6, is_clevr
from course_lib.data.datasets.coco import (
    ANNOTATIONS,
    HELD_OUT,
    TRAIN,
    VALIDATION,
    CocoImages,
    coco_train,
    coco_validation,
    four_fifths,
    is_coco,
)
from course_lib.data.datasets.davis import Davis, DavisValidation, is_davis
from course_lib.data.datasets.file_dataset import ImageFiles, coco_id
from course_lib.data.datasets.folders import UserFolder
from course_lib.data.datasets.frames import is_continuous, require_one_series
from course_lib.data.datasets.movi import MoviFrames, is_movi, movi_videos
from course_lib.data.datasets.pairs import ImagesWithMasks, VideosWithMasks
from course_lib.data.datasets.videos import (
    FrameFolder,
    Videos,
    as_videos,
    find_media,
    find_videos,
    is_video,
    open_video,
)
from course_lib.data.datasets.voc import VocValidation, is_voc, voc_train
from course_lib.data.datasets.ytvis import YouTubeVIS, is_ytvis, ytvis_validation
from course_lib.data.files import find_images, some
from course_lib.errors import CourseError

Train = TypeVar("Train", covariant=True)
Validation = TypeVar("Validation", covariant=True)
PLAIN = ReadOptions()


class Layout(NamedTuple, Generic[Train, Validation]):
    """How to recognise a published dataset's folder, and how to open its two splits."""

    name: str
    recognise: Callable[[Path], bool]
    train: Callable[[Path, ReadOptions], Train]
    validation: Callable[[Path, ReadOptions], Validation | None]


def by_split(
    name: str, recognise: Callable[[Path], bool], reader: Callable[..., Validation]
) -> Layout[Validation, Validation]:
    """Make the layout of a dataset whose one reader takes the name of a split."""
    return Layout(name, recognise, *(partial(reader, split=s) for s in ("train", "validation")))


IMAGES: list[Layout[ImageDataset, LabelledImageDataset]] = [
    Layout("COCO", is_coco, coco_train, coco_validation),
    Layout("VOC", is_voc, voc_train, VocValidation),
    by_split("MOVi", is_movi, MoviFrames),
    by_split("CLEVR", is_clevr, Clevr6),
]
VIDEOS: list[Layout[VideoDataset, LabelledVideoDataset]] = [
    Layout("DAVIS", is_davis, Davis, DavisValidation),
    by_split("MOVi", is_movi, movi_videos),
    Layout("YouTube-VIS", is_ytvis, partial(YouTubeVIS, split="train"), ytvis_validation),
]


def layout_of(
    folder: Path, layouts: list[Layout[Train, Validation]]
) -> Layout[Train, Validation] | None:
    """Return the published dataset's layout that the folder has, or `None` for a user's own."""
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
    """Refuse a folder that has a published dataset somewhere inside it.

    Read as plain files, that dataset's validation split and masks could be trained on.
    """
    parents = {file.parent for file in files}
    inner = {above for parent in parents for above in parent.parents if folder in above.parents}
    for path in sorted(inner) or sorted(filter(Path.is_dir, folder.iterdir())):
        for layout in (*IMAGES, *VIDEOS):
            is_part = layout.name == "COCO" and not (path / ANNOTATIONS).exists()
            if not is_part and layout.recognise(path):
                raise CourseError(
                    f"{folder} has a {layout.name} dataset inside it; give {path} as the data"
                )


def user_folder(root: Path) -> UserFolder:
    """Sort the files of a folder that is no published dataset, and has none inside."""
    found = UserFolder(root)
    refuse_inner_dataset(root, found.stills + found.videos)
    return found


def training_files(found: UserFolder, files: list[Path], options: ReadOptions) -> list[Path]:
    """Return the pictures or videos among `files` that are for training, and announce the rest."""
    usable = {*found.pictures, *found.footage}
    kept = found.for_training([file for file in files if file in usable])
    if left_out := sorted({*files} - {*kept}):
        advice = "To train on such files, give their own folder as the data, or rename them."
        if not kept:
            raise CourseError(
                f"{found.root} has nothing to train on, but only {found.describe(left_out)}. "
                f"Training needs pictures in train/, or outside any split. {advice}"
            )
        options.say(f"Not trained on: {found.describe(left_out)}. {advice}")
    return kept


def open_train(folder: Path, options: ReadOptions = PLAIN) -> ImageDataset:
    """Open the images to train on, in whichever layout the folder has."""
    if layout := layout_of(folder, IMAGES):
        return layout.train(folder, options)
    found = user_folder(folder)
    if not found.stills:
        raise CourseError(f"the data folder {folder} holds no images")
    if options.split_validation and not found.for_training(found.pictures):
        held_out = [picture for picture in found.pictures if found.split(picture) == "validation"]
        if len(held_out) > 1:
            return four_fifths(ImageFiles(found.title(held_out), held_out))
    paths = training_files(found, found.stills, options)
    return ImageFiles(found.title(paths), paths)


def open_validation(folder: Path, options: ReadOptions = PLAIN) -> LabelledImageDataset | None:
    """Return the labelled images to score, or `None` for plain photos."""
    if layout := layout_of(folder, IMAGES):
        return layout.validation(folder, options)
    found = user_folder(folder)
    if annotated := {image for images in found.coco_files.values() for image in images}:
        wanted = set(scored := found.for_scoring(sorted(annotated)))
        files = [f for f, images in found.coco_files.items() if not wanted.isdisjoint(images)]
        dataset = CocoImages(found.title(scored), files, found.index)
        return dataset.subset(index for index, path in enumerate(dataset.paths) if path in wanted)
    if found.coco_files:
        raise CourseError(
            f"no image that {some(list(found.coco_files))} lists is in {folder}. "
            "A file_name must end in its image's name, with the same extension"
        )
    pictures = scored_pictures(found, masks := found.mask_of())
    return ImagesWithMasks(found.title(pictures), pictures, masks) if masks else None


def scored_pictures(found: UserFolder, masks: dict[Path, Path]) -> list[Path]:
    """Return all pictures of the split whose masks are scored against."""
    splits = set(map(found.split, found.for_scoring(masks)))
    return [picture for picture in found.pictures if found.split(picture) in splits]


def is_video_file(path: Path) -> bool:
    """Return whether a path is a single video, and not a folder."""
    return path.is_file() and is_video(path)


def open_train_videos(path: Path, options: ReadOptions = PLAIN) -> VideoDataset:
    """Open the videos to train on. The path is a dataset, a folder of videos, or one video."""
    if is_video_file(path):
        return Videos(path.name, [open_video(path)])
    if layout := layout_of(path, VIDEOS):
        return layout.train(path, options)
    found = user_folder(path)
    files, moving = training_files(found, found.stills + found.videos, options), {*found.videos}
    videos = as_videos([f for f in files if f not in moving], [f for f in files if f in moving])
    folders = [video for video in videos if isinstance(video, FrameFolder)]
    for video in folders:
        require_one_series(video.files)
    if albums := [video for video in folders if not is_continuous(video.files, expected=True)]:
        problem = (
            f"the images in {some([album.path for album in albums])} are separate photos, and not "
            "the frames of one video. They need an image recipe; or, if they are frames, names "
            "such as frame_1.jpg"
        )
        if len(albums) == len(videos):
            raise CourseError(problem)
        options.say(f"Not trained on: {problem}.")
    if not videos:
        raise CourseError(f"the data folder {path} holds no video files and no frames")
    return Videos(found.title(files), [video for video in videos if video not in albums])


def open_validation_videos(path: Path, options: ReadOptions = PLAIN) -> LabelledVideoDataset | None:
    """Return the labelled videos to score, or `None` for plain videos."""
    if is_video_file(path):
        return None
    if layout := layout_of(path, VIDEOS):
        return layout.validation(path, options)
    found = user_folder(path)
    frames = scored_pictures(found, masks := found.mask_of())
    videos = [video for video in as_videos(frames, []) if isinstance(video, FrameFolder)]
    if masks and not any(is_continuous(video.files) for video in videos):
        raise CourseError(f"{path} has masks of separate photos: it needs an image recipe")
    return VideosWithMasks(found.title(frames), videos, masks) if masks else None


def is_published(path: Path) -> bool:
    """Return whether a folder has the layout of a published dataset."""
    return any(layout.recognise(path) for layout in (*IMAGES, *VIDEOS))


def is_of_videos(path: Path) -> bool:
    """Return whether a folder is a published dataset that can be read only as videos."""
    return is_published(path) and not any(layout.recognise(path) for layout in IMAGES)


def open_as_first_release(folder: Path, options: ReadOptions, medium: str) -> ImageFiles | Videos:
    """Return what release 0.1.0 trained on in this folder, so that its runs can be resumed."""
    name = folder.resolve().name
    if medium == "video" and is_ytvis(folder):
        return YouTubeVIS(folder, options, "train", hold_out=True)
    if medium == "video":
        return Videos(name, find_videos(folder))
    if paths := find_images(folder / TRAIN):
        return ImageFiles(f"{name}/{TRAIN}", paths, upright=False)
    if (folder / VALIDATION).is_dir():
        paths = [p for p in find_images(folder / VALIDATION) if (coco_id(p) or 0) % HELD_OUT]
        return ImageFiles(f"four fifths of {name}/{VALIDATION}", paths, upright=False)
    return ImageFiles(name, find_media(folder)[0])
