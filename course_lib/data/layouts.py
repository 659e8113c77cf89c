"""Recognises what kind of dataset a folder holds."""

from pathlib import Path

from course_lib.data.coco import CocoValidation, coco_train, is_coco
from course_lib.data.files import ImageFiles, find_images
from course_lib.data.source import LabelledSource, Source
from course_lib.errors import CourseError


def require_folder(folder: Path) -> None:
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise CourseError(f"the data folder {folder} {problem}")


def open_train(folder: Path) -> Source:
    require_folder(folder)
    if is_coco(folder):
        return coco_train(folder)
    paths = find_images(folder)
    if not paths:
        raise CourseError(f"the data folder {folder} holds no images")
    # Read as plain photos, the dataset's validation images would be trained on.
    for parent in sorted({path.parent.parent for path in paths if path.parent != folder}):
        if is_coco(parent):
            raise CourseError(f"{folder} has a COCO dataset inside it; give {parent} as the data")
    return ImageFiles(folder.resolve().name, paths)


def open_validation(folder: Path) -> LabelledSource | None:
    """`None` for plain photos, which have no labels."""
    require_folder(folder)
    return CocoValidation(folder) if is_coco(folder) else None
