"""The result of an evaluation, and the per-sample scores and code assignments behind it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from course_lib.metrics import table_fg_ari, table_iou, table_mbo, table_miou
from course_lib.settings import as_words
from course_lib.training.distributed import Distributed

if TYPE_CHECKING:
    import pandas as pd

Scores = dict[str, float]  # as fractions

METRICS = {"fg_ari": table_fg_ari, "mbo": table_mbo, "miou": table_miou}
COLUMNS = {
    "fg_ari": "FG-ARI",
    "mbo": "mBO",
    "mbo_class": "mBO (class)",
    "miou": "mIoU",
    "frame_fg_ari": "Frame FG-ARI",
    "frame_mbo": "Frame mBO",
}
BASELINES = {"kmeans": "k-means", "grid": "grid"}
NOTES = {  # on the data, for each key that the protocol may have
    "samples_trained_on": "So are {:,} more, which the run trained on.",
    "images_without_masks": "Images that have no mask are not scored: {:,}.",
    "objects_without_masks": "Objects that have a box but no mask are ignored, box and all: {:,}.",
    "samples_turned_by_exif": "Images with an EXIF rotation are taken as annotated upright: {:,}.",
    "includes_training_data": "The run trained on this data, without its labels. For a score on "
    "unseen data, keep some apart in val/.",
}
FOLDS = 5  # of the cross-validation in `code_accuracy`


class CodeAssignment(NamedTuple):
    """One labelled object's class, and the code of the slot that overlaps it best."""

    sample: int
    label: int  # the object's class
    code: int  # that slot's code


def code_assignments(
    sample: int, table: Tensor, instances: Tensor, classes: Tensor, codes: Tensor
) -> Iterator[CodeAssignment]:
    """Pair each object of one sample with the code of the slot that overlaps it best.

    table: the sample's contingency table; codes: [slot].
    """
    ids = instances.flatten().clamp(min=0)
    label_of = ids.new_zeros(int(ids.max()) + 1).scatter_(0, ids, classes.flatten())[1:]
    best_slots = table_iou(table).argmax(dim=1)
    for label, slot in zip(label_of[label_of > 0], best_slots, strict=True):
        yield CodeAssignment(sample, int(label), int(codes[slot]))


def code_accuracy(assignments: list[CodeAssignment]) -> float:
    """Measure the share of objects whose class is their code's commonest *in other images*.

    Without holding images out, a large codebook would score well by giving each object a code of
    its own. A code that was seen nowhere else counts as wrong.
    """
    right = 0
    for fold in range(FOLDS):
        held_out = [each for each in assignments if each.sample % FOLDS == fold]
        counts: dict[int, Counter[int]] = defaultdict(Counter)
        for sample, label, code in assignments:
            if sample % FOLDS != fold:
                counts[code][label] += 1
        meaning = {code: labels.most_common(1)[0][0] for code, labels in counts.items()}
        right += sum(meaning.get(code) == label for _, label, code in held_out)
    return right / len(assignments)


class MetricAccumulator:
    """Collects one method's per-sample scores."""

    def __init__(self) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)

    def add(self, tables: Iterable[Tensor], names: dict[str, str] | None = None) -> None:
        """Score each contingency table that has objects. `names` picks and renames metrics."""
        for table in tables:
            if len(table) > 1:
                for metric, name in (names or {name: name for name in METRICS}).items():
                    self.scores[name].append(METRICS[metric](table))

    def means(self) -> Scores:
        """Average each metric over the samples."""
        return {name: fmean(values) for name, values in self.scores.items()}


@dataclass
class SplitMetrics:
    """The per-sample scores of the model and of both baselines, on one split."""

    protocol: dict[str, Any]
    samples: int = 0
    methods: dict[str, MetricAccumulator] = field(
        default_factory=lambda: defaultdict(MetricAccumulator)
    )
    code_assignments: list[CodeAssignment] = field(default_factory=list)

    def pooled(self, distributed: Distributed) -> "SplitMetrics":
        """Gather the scores of all processes, each of which scored other samples."""
        whole = SplitMetrics(self.protocol)
        for part in distributed.all_gather_object(self):
            whole.samples += part.samples
            whole.code_assignments += part.code_assignments
            for method, accumulator in part.methods.items():
                for name, values in accumulator.scores.items():
                    whole.methods[method].scores[name] += values
        whole.code_assignments.sort(key=lambda assignment: assignment.sample)
        return whole


@dataclass(frozen=True)
class Evaluation:
    """A run's mean scores and its baselines', as fractions, and the protocol that gave them."""

    recipe: str
    step: int
    protocol: dict[str, Any]
    model: Scores
    baselines: dict[str, Scores]
    code_assignments: list[CodeAssignment] = field(repr=False)

    @property
    def code_accuracy(self) -> float | None:
        """The share of objects whose class their code names, or None without codes or classes."""
        return code_accuracy(self.code_assignments) if self.code_assignments else None

    def as_json(self) -> dict[str, Any]:
        """Make the object that `course evaluate --json` prints."""
        codes = {"code_accuracy": self.code_accuracy} if self.code_assignments else {}
        run = {"recipe": self.recipe, "step": self.step, "protocol": self.protocol}
        return self.model | codes | {"baselines": self.baselines} | run

    def table(self) -> "pd.DataFrame":
        """Tabulate the model's and the baselines' scores, in percent."""
        import pandas as pd  # here, because training and scoring work without it

        rows = {f"{self.recipe} ({self.protocol['masks'].replace('_', ' ')} masks)": self.model}
        rows |= {name: self.baselines[key] for key, name in BASELINES.items()}
        keys = [key for key in COLUMNS if key in self.model]
        return 100 * pd.DataFrame(rows).T[keys].rename(columns=COLUMNS)

    def notes(self) -> list[str]:
        """Say in sentences what was scored, and what was left out."""
        protocol = self.protocol
        notes = [
            f"Step {self.step:,}, on {protocol['samples']:,} {protocol['unit']}s of "
            f"{protocol['data']} at {protocol['mask_size']} px."
        ]
        if empty := protocol["samples_without_objects"]:
            notes.append(f"The {protocol['unit']}s without objects are left out: {empty:,}.")
        notes += [note.format(protocol[key]) for key, note in NOTES.items() if protocol.get(key)]
        if settings := protocol.get("settings"):
            notes.append(f"It is scored with {as_words(settings)}.")
        if protocol.get("starts", 1) > 1:
            notes.append(f"Each is scored from {protocol['starts']} random starts.")
        if self.code_assignments:
            notes.append(f"A slot's code names the class of {self.code_accuracy:.1%} of objects.")
        return notes

    def __str__(self) -> str:
        table = self.table().to_string(float_format="{:.1f}".format, col_space=13)
        return "\n".join([table, "", *self.notes()])
