"""Measures whether codes stand for classes. Labels are used only here, never in training."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import Tensor

from course_lib.metrics import table_iou

FOLDS = 5


class Sighting(NamedTuple):
    """One labelled object, and the slot that overlaps it best."""

    sample: int
    label: int  # the object's class
    code: int  # that slot's code


def sightings(
    sample: int, table: Tensor, instances: Tensor, classes: Tensor, codes: Tensor
) -> Iterator[Sighting]:
    """table: the sample's contingency table; codes: [slot]."""
    ids = instances.flatten().clamp(min=0)
    label_of = ids.new_zeros(int(ids.max()) + 1).scatter_(0, ids, classes.flatten())[1:]
    best_slots = table_iou(table).argmax(dim=1)
    for label, slot in zip(label_of[label_of > 0], best_slots, strict=True):
        yield Sighting(sample, int(label), int(codes[slot]))


def class_counts(seen: Iterable[Sighting]) -> dict[int, Counter[int]]:
    """For each code, how many objects of each class it was given to."""
    counts: dict[int, Counter[int]] = defaultdict(Counter)
    for sighting in seen:
        counts[sighting.code][sighting.label] += 1
    return dict(counts)


def code_accuracy(seen: list[Sighting]) -> float:
    """The share of objects whose class is their code's commonest class *in other images*.

    Without holding images out, a large codebook would score well by giving each object a code of
    its own. A code that was seen nowhere else counts as wrong.
    """
    right = 0
    for fold in range(FOLDS):
        counts = class_counts(s for s in seen if s.sample % FOLDS != fold)
        meaning = {code: labels.most_common(1)[0][0] for code, labels in counts.items()}
        right += sum(meaning.get(s.code) == s.label for s in seen if s.sample % FOLDS == fold)
    return right / len(seen)
