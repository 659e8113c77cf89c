"""COCO 2017 in the layout of its zip files."""

from collections import defaultdict
from pathlib import Path

from course_lib.data.files import find_images
from course_lib.data.image_files import ImageFiles, coco_id
from course_lib.data.lists import opened_json
from course_lib.data.masks import paint, require_annotated_size
from course_lib.data.reading import Reading
from course_lib.data.source import LabelledSource, Labels, Picture
from course_lib.errors import CourseError

TRAIN, VALIDATION = "train2017", "val2017"
ANNOTATIONS = Path("annotations", "instances_val2017.json")
HELD_OUT = 5  # where the validation set is split, ids that this divides are kept for scoring


def is_coco(root: Path) -> bool:
    return any((root / part).exists() for part in (TRAIN, VALIDATION, ANNOTATIONS))


def coco_train(root: Path, reading: Reading) -> ImageFiles:
    """Training needs no labels, so the large annotation file is never read."""
    name = root.resolve().name
    if paths := find_images(root / TRAIN):
        source = ImageFiles(f"{name}/{TRAIN}", paths, upright=False)
        source.coco_ids = frozenset()  # none of these is in the validation set
        return source
    paths = [path for path in find_images(root / VALIDATION) if (coco_id(path) or 0) % HELD_OUT]
    if paths and reading.split_validation:
        return ImageFiles(f"four fifths of {name}/{VALIDATION}", paths, upright=False)
    raise CourseError(
        f"{root} has COCO's layout, but no images in {TRAIN}/ to train on"
        + f"; data.split_validation=true trains on most of {VALIDATION}/" * bool(paths)
    )


class CocoValidation(ImageFiles, LabelledSource):
    """Crowds count as instances, and overlaps are ignored, as in the top-down paper's code.

    COCO's masks were drawn on the stored pixels, so EXIF rotations are not applied.
    """

    def __init__(self, root: Path, reading: Reading) -> None:
        self.file = root / ANNOTATIONS
        self.annotations = defaultdict(list)
        with opened_json(self.file, "a COCO instances file") as content:
            listed = sorted(
                (entry["id"], entry["file_name"], (entry["height"], entry["width"]))
                for entry in content["images"]
            )
            self.class_names = {entry["id"]: entry["name"] for entry in content["categories"]}
            for entry in content["annotations"]:
                annotation = (entry["category_id"], entry["segmentation"])
                self.annotations[entry["image_id"]].append(annotation)
        self.entries = [entry for entry in listed if entry[0] not in reading.trained_on]
        if not self.entries:
            raise CourseError(
                f"{self.file} lists no images" + " but those that the run trained on" * bool(listed)
            )
        self.protocol = {"dataset": "coco", "crowds": "kept", "overlaps": "ignored"}
        if seen := len(listed) - len(self.entries):
            self.protocol = {**self.protocol, "samples_trained_on": seen}
        paths = [root / VALIDATION / name for _, name, _ in self.entries]
        super().__init__(f"{root.resolve().name}/{VALIDATION}", paths, upright=False)

    def image(self, index: int) -> Picture:
        image = super().image(index)
        require_annotated_size(image.shape, self.paths[index], self.entries[index][2], self.file)
        return image

    def labels(self, index: int) -> Labels:
        image_id, _, size = self.entries[index]
        return paint(self.annotations[image_id], size)
