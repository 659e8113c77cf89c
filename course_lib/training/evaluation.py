"""Scores a run, and the two baselines in exactly the same way."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from course_lib.data.source import LabelledSource
from course_lib.data.views import label_view
from course_lib.errors import CourseError
from course_lib.metrics import contingency_tables, table_fg_ari, table_mbo, table_miou
from course_lib.training.baselines import grid_masks, kmeans_masks
from course_lib.training.code_classes import Sighting, code_accuracy, sightings
from course_lib.training.feed import ENCODING_BATCH, InOrder
from course_lib.training.hardware import Hardware
from course_lib.training.inference import Segmented, label_maps, segment
from course_lib.training.loading import load_model, plain_views, validation_source
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Masks
from course_lib.training.run_folder import RunFolder

Scores = dict[str, float]  # fg_ari, mbo, miou and mbo_class, as fractions


@dataclass(frozen=True)
class Evaluation:
    recipe: str
    step: int
    protocol: dict[str, Any]
    model: Scores
    baselines: dict[str, Scores]
    code_accuracy: float | None
    sightings: list[Sighting] = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        codes = {} if self.code_accuracy is None else {"code_accuracy": self.code_accuracy}
        run = {"recipe": self.recipe, "step": self.step, "protocol": self.protocol}
        return self.model | codes | {"baselines": self.baselines} | run

    def rows(self) -> list[list[str]]:
        """A table in percent, with its header."""
        named = {
            f"{self.recipe} ({self.protocol['masks'].replace('_', ' ')} masks)": self.model,
            "k-means": self.baselines["kmeans"],
            "grid": self.baselines["grid"],
        }
        columns = {"FG-ARI": "fg_ari", "mBO": "mbo", "mBO (class)": "mbo_class", "mIoU": "miou"}
        return [["", *columns]] + [
            [name, *(f"{100 * scores[key]:.1f}" for key in columns.values())]
            for name, scores in named.items()
        ]

    def notes(self) -> list[str]:
        protocol = self.protocol
        notes = [
            f"Step {self.step:,}, on {protocol['samples']:,} images of {protocol['data']} at "
            f"{protocol['mask_size']} px. {protocol['samples_without_objects']:,} without objects "
            "are left out."
        ]
        if self.code_accuracy is not None:
            notes.append(f"A slot's code names the class of {self.code_accuracy:.1%} of objects.")
        return notes

    def __str__(self) -> str:
        rows = self.rows()
        width = max(len(row[0]) for row in rows)
        lines = [name.ljust(width) + "".join(f"{v:>13}" for v in values) for name, *values in rows]
        return "\n".join([*lines, "", *self.notes()])


class Tally:
    """Collects one method's per-sample scores."""

    def __init__(self) -> None:
        self.scores: dict[str, list[float]] = defaultdict(list)

    def add(self, predicted: Tensor, instances: Tensor, classes: Tensor) -> list[Tensor]:
        """Returns the contingency tables of the instances."""
        tables = list(contingency_tables(predicted, instances))
        for table, class_table in zip(tables, contingency_tables(predicted, classes), strict=True):
            if len(table) > 1:
                self.scores["fg_ari"].append(table_fg_ari(table))
                self.scores["mbo"].append(table_mbo(table))
                self.scores["miou"].append(table_miou(table))
                self.scores["mbo_class"].append(table_mbo(class_table))
        return tables

    def means(self) -> Scores:
        return {name: fmean(values) for name, values in self.scores.items()}


def baseline_maps(segmented: Segmented, size: int, seed: int) -> dict[str, Tensor]:
    """Both get as many segments as the model has slots, and k-means gets its features."""
    batch, slots, _ = segmented.decoder.shape
    points = segmented.features
    if points.shape[-1] > 3:  # a ViT's features are compared by angle, colours as they are
        points = functional.normalize(points, dim=-1)
    with Hardware.choose("cpu").seeded(seed):
        clusters = kmeans_masks(points, slots)
    grid = grid_masks(slots, size).expand(batch, -1, -1)
    return {"grid": grid, "kmeans": label_maps(clusters, size)}


def true_maps(source: LabelledSource, indices: range, size: int) -> tuple[Tensor, Tensor]:
    """Instances and classes, each [batch, size, size]."""
    maps = [[label_view(kind, size) for kind in source.labels(index)] for index in indices]
    instances, classes = zip(*maps, strict=True)
    return torch.stack(instances), torch.stack(classes)


def evaluate(
    run: str | Path,
    data: str | Path | None = None,
    masks: Masks | None = None,
    device: str | None = None,
    monitor: Monitor | None = None,
) -> Evaluation:
    """Score the validation split of `data`, by default that of the run's own data."""
    folder = RunFolder(run)
    recipe, step = folder.recipe(), folder.step()
    data = folder.data() if data is None else Path(data).expanduser()
    source = validation_source(recipe, data)
    if source is None:
        raise CourseError(f"{data} has no labels to score against; give a dataset, such as COCO")
    masks, size = masks or recipe.evaluation.masks, recipe.evaluation.mask_size
    if masks not in ("decoder", "slot_attention"):
        raise CourseError(f"masks must be decoder or slot_attention, not {masks!r}")
    # A run that was trained in bf16 is still scored at a usable speed on a CPU without it.
    hardware = Hardware.choose(device, "fp32" if recipe.precision == "fp32" else "auto")
    model = load_model(run, device)

    tallies = {name: Tally() for name in ("model", "grid", "kmeans")}
    seen: list[Sighting] = []
    batches = InOrder(plain_views(recipe, source))
    with (monitor or Monitor()).progress("Scoring", 0, len(source), "image") as advance:
        for first in range(0, len(source), ENCODING_BATCH):
            segmented = segment(model, batches[first], hardware, seed=first)
            indices = range(first, first + len(segmented.images))
            truth = true_maps(source, indices, size)
            tables = tallies["model"].add(label_maps(segmented.masks(masks), size), *truth)
            for name, predicted in baseline_maps(segmented, size, seed=first).items():
                tallies[name].add(predicted, *truth)
            if segmented.codes is not None:
                for sample in zip(indices, tables, *truth, segmented.codes, strict=True):
                    seen.extend(sightings(*sample))
            advance(len(indices))

    scored = len(tallies["model"].scores["mbo"])
    if not scored:
        raise CourseError(f"no image of {source.name} has a labelled object to score against")
    protocol = {
        "data": source.name,
        "samples": len(source),
        "samples_without_objects": len(source) - scored,
        "masks": masks,
        "mask_size": size,
        "crop": "centre",
        "background": "not an object",
        "crowds": "kept",
        "overlaps": "ignored",
        "precision": "bf16" if hardware.bf16 else "fp32",
    }
    means = {name: tally.means() for name, tally in tallies.items()}
    accuracy = code_accuracy(seen) if seen else None
    return Evaluation(recipe.name, step, protocol, means.pop("model"), means, accuracy, seen)
