"""What a video model is asked about each patch's future, and what it answers."""

from typing import NamedTuple

from torch import Tensor

from course_lib.errors import CourseError
from course_lib.models.video import VideoModel
from course_lib.nn.similarity import affinities
from course_lib.training.hardware import Hardware
from course_lib.training.inference import backbone_outputs, inferring


class Transitions(NamedTuple):
    """On the CPU. The three matrices are [patch, later patch]."""

    frames: Tensor  # uint8 [2, 3, size, size]: at t, and at t + k
    affinities: Tensor
    target: Tensor
    predicted: Tensor | None  # `None` for a model without the similarity loss


def transitions(model: VideoModel, clip: Tensor, time: int, hardware: Hardware) -> Transitions:
    """clip: uint8 [time, 3, size, size]. The model watches it up to frame `time`."""
    goals = model.config.objectives
    later = time + goals.offset
    if not 0 <= time < later < len(clip):
        raise CourseError(
            f"frames {time} and {later} are not both in this clip, which has 0 to {len(clip) - 1}"
        )
    features, keys = backbone_outputs(model, clip[: later + 1], hardware)
    with inferring(model, hardware):
        tracked = model.track(model.target(features)[None], keys[None])  # it never looks ahead
        logits = tracked.predictions.get("similarity")
        cosines = affinities(keys[time:], goals.offset, goals.centre_keys)[0]
        target, predicted = model.transitions(keys[time:])[0], None
        if logits is not None:
            predicted = logits[0, time].float().softmax(dim=-1)
            predicted = (model.moves.spread(predicted) if model.moves else predicted).cpu()
    return Transitions(clip[[time, later]], cosines.cpu(), target.cpu(), predicted)
