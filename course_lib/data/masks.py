"""From the ways in which datasets store masks to maps of ids."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from course_lib.data.images import opened_image
from course_lib.data.source import Labels
from course_lib.errors import CourseError

VOID = 255


def decode_mask(segmentation: Any, height: int, width: int) -> NDArray[np.bool_]:
    """A list of polygons, or a run-length code, plain or compressed."""
    from pycocotools import mask

    if isinstance(segmentation, list):
        segmentation = mask.merge(mask.frPyObjects(segmentation, height, width))
    elif not isinstance(segmentation["counts"], str):
        segmentation = mask.frPyObjects(segmentation, height, width)
    return mask.decode(segmentation).view(bool)


def paint(annotations: Iterable[tuple[int, Any]], size: tuple[int, int]) -> Labels:
    """annotations: each instance's class and segmentation, which is empty if it is absent.

    Pixels in two instances are ignored, and in the class map the highest class id wins them.
    """
    instances, classes = maps = np.zeros((2, size[0] * size[1]), np.int32)  # column by column
    for instance, (category, segmentation) in enumerate(annotations, start=1):
        if segmentation:
            inside = np.flatnonzero(decode_mask(segmentation, *size).ravel("F"))
            instances[inside] = np.where(instances[inside] == 0, instance, -1)
            classes[inside] = np.maximum(classes[inside], category)
    return Labels(*(np.ascontiguousarray(ids.reshape(size, order="F")) for ids in maps))


def read_mask(file: Path, void: int = -1) -> NDArray[np.int32]:
    """A palette image of ids, whose 255 becomes `void`; or a grey one, where 255 is an id too."""
    with opened_image(file) as image:
        if image.mode == "P":
            ids = np.array(image, np.int32)
            return np.where(ids == VOID, void, ids)
        grey = np.array(image.convert("L"), np.int32)
        if image.mode.startswith("RGB") and not np.isin(grey, (0, 255)).all():
            raise CourseError(f"{file} holds colours, not object ids: save it with its palette")
        return grey


def require_same_size(ids: NDArray[np.int32], mask: Path, picture: Path) -> None:
    with opened_image(picture) as image:
        width, height = image.size
    if ids.shape != (height, width):
        raise CourseError(
            f"the mask {mask} is {ids.shape[1]} x {ids.shape[0]} px, "
            f"but {picture.name} is {width} x {height}"
        )


def require_annotated_size(
    shape: tuple[int, ...], picture: Path, size: tuple[int, int], annotations: Path
) -> None:
    if shape[:2] != size:
        raise CourseError(
            f"{picture} is {shape[1]} x {shape[0]} px, "
            f"but {annotations.name} annotates it at {size[1]} x {size[0]}"
        )
