"""Measures what the codes of a top-down run on generated scenes say about their slots' masks.

Each code is given its commonest answer in other images. A guess is the commonest answer of all.
The model is also scored with wrong codes, which are those of another scene.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from course_lib.lesson import scene_batch, score
from course_lib.training import (
    CodeAssignment,
    Hardware,
    RunFolder,
    code_accuracy,
    label_maps,
    load_model,
    segment,
)
from course_lib.training.inference import BackboneCache
from course_lib.training.recipes.config import ImageRecipe

OBJECT_SHARE = 0.3  # of a mask's pixels; masks are coarse, and spill over their objects


def facts(mask: Tensor, classes: Tensor) -> Iterator[tuple[str, int]]:
    """Answer each question about one slot's mask. Both are [size, size]."""
    covered = classes[mask]
    is_object = bool((covered > 0).float().mean() > OBJECT_SHARE)
    row, column = (3 * mask.nonzero().float().mean(dim=0) / len(mask)).long().tolist()
    yield "object or ground", is_object
    yield "which ninth of the image", 3 * row + column
    if is_object:
        yield "which class of object", int(covered[covered > 0].mode().values)


def measure(run: RunFolder, count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tabulate, in percent, how often a code and a guess are right, and what wrong codes cost."""
    recipe, model, hardware = run.recipe(), load_model(run.path), Hardware.choose()
    assert isinstance(recipe, ImageRecipe) and recipe.data.scenes, "this needs generated images"
    images, true, classes = scene_batch(recipe.data.scenes, count, size := recipe.model.image_size)
    cache = BackboneCache()
    found = segment(model, images, hardware, cache=cache)
    assert found.bottom_up is not None and found.codes is not None, "this run has no codebook"
    answers = defaultdict(list)
    for sample, slots in enumerate(label_maps(found.bottom_up, size, torch.uint8)):
        for slot in slots.unique().tolist():
            for question, label in facts(slots == slot, classes[sample]):
                code = int(found.codes[sample, slot])
                answers[question].append(CodeAssignment(sample, label, code))
    rows = {
        question: (code_accuracy(each), code_accuracy([one._replace(code=0) for one in each]))
        for question, each in answers.items()
    }
    modulator = model.get_submodule("grouping.modulator")
    modulator.register_forward_pre_hook(lambda _, x: (x[0].roll(1, dims=0), x[1]))
    both = {"own codes": found, "wrong codes": segment(model, images, hardware, cache=cache)}
    scores = {name: score(each.masks(recipe.evaluation.masks), true) for name, each in both.items()}
    return 100 * pd.DataFrame(rows, index=["code", "guess"]).T, pd.DataFrame(scores).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=RunFolder.find)
    parser.add_argument("--scenes", type=int, default=300)
    options = parser.parse_args()
    for each_run in options.runs:
        tables = measure(each_run, options.scenes)
        print(each_run.path.name, *(table.round(1) for table in tables), sep="\n")
