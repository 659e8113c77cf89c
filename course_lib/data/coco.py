"""COCO 2017 in the layout of its zip files."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from course_lib.data.files import ImageFiles, find_images
from course_lib.data.source import LabelledSource, Labels, Picture
from course_lib.errors import CourseError

TRAIN, VALIDATION = "train2017", "val2017"
ANNOTATIONS = Path("annotations", "instances_val2017.json")


def is_coco(root: Path) -> bool:
    return any((root / part).exists() for part in (TRAIN, VALIDATION, ANNOTATIONS))


def coco_train(root: Path) -> ImageFiles:
    """Training needs no labels, so the large annotation file is never read."""
    paths = find_images(root / TRAIN)
    if not paths:
        raise CourseError(f"{root} has COCO's layout, but no images in {TRAIN}/ to train on")
    return ImageFiles(f"{root.resolve().name}/{TRAIN}", paths, upright=False)


class CocoValidation(ImageFiles, LabelledSource):
    """Crowds count as instances, and pixels in two instances are ignored.

    In the class map the highest class id wins such pixels. Both follow the top-down paper's code.
    COCO's masks were drawn on the stored pixels, so EXIF rotations are not applied.
    """

    def __init__(self, root: Path) -> None:
        self.file = root / ANNOTATIONS
        self.annotations = defaultdict(list)
        try:
            content = json.loads(self.file.read_bytes())
            self.entries = sorted(
                (entry["id"], entry["file_name"], (entry["height"], entry["width"]))
                for entry in content["images"]
            )
            self.class_names = {entry["id"]: entry["name"] for entry in content["categories"]}
            for entry in content["annotations"]:
                annotation = (entry["category_id"], entry["segmentation"])
                self.annotations[entry["image_id"]].append(annotation)
        except OSError as error:
            raise CourseError(f"cannot read {self.file}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError) as error:
            raise CourseError(f"{self.file} is not a COCO instances file: {error!r}") from error
        if not self.entries:
            raise CourseError(f"{self.file} lists no images")
        paths = [root / VALIDATION / name for _, name, _ in self.entries]
        super().__init__(f"{root.resolve().name}/{VALIDATION}", paths, upright=False)

    def image(self, index: int) -> Picture:
        image, (height, width) = super().image(index), self.entries[index][2]
        if image.shape[:2] != (height, width):
            raise CourseError(
                f"{self.paths[index]} is {image.shape[1]} x {image.shape[0]} px, "
                f"but {self.file.name} annotates it at {width} x {height}"
            )
        return image

    def labels(self, index: int) -> Labels:
        image_id, _, size = self.entries[index]
        instances, classes = np.zeros((2, *size), np.int32)
        for instance, (category, segmentation) in enumerate(self.annotations[image_id], start=1):
            if segmentation:
                mask = decode_mask(segmentation, *size)
                instances[mask] = np.where(instances[mask] == 0, instance, -1)
                classes[mask] = np.maximum(classes[mask], category)
        return Labels(instances, classes)


def decode_mask(segmentation: Any, height: int, width: int) -> NDArray[np.bool_]:
    """A list of polygons, or a run-length code, plain or compressed."""
    from pycocotools import mask

    if isinstance(segmentation, list):
        segmentation = mask.merge(mask.frPyObjects(segmentation, height, width))
    elif isinstance(segmentation["counts"], list):
        segmentation = mask.frPyObjects(segmentation, height, width)
    return np.ascontiguousarray(mask.decode(segmentation), dtype=bool)
