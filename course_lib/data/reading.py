"""What a reader has to know of the run that it reads for."""

from dataclasses import dataclass

from course_lib.progress import Progress, silent


@dataclass(frozen=True)
class Reading:
    side: int = 224  # of the model's input
    clip_frames: int = 1
    flow: bool = False
    split_validation: bool = False  # COCO's validation set may stand in for its training set
    trained_on: frozenset[int] = frozenset()  # COCO images, by id, that must not be scored
    progress: Progress = silent  # for what is unpacked at first use
