"""One call of a function on one case: its results and, where they matter, its gradients."""

from copy import deepcopy
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from course_lib.checks.exercise import Answer, Case, Exercise, Wrong

Results = dict[str, Tensor]


class Trial(NamedTuple):
    values: Results
    gradients: Results
    changed: list[str]  # arguments that were written to


def agree(first: Tensor, second: Tensor) -> bool:
    """Loose enough for any order of float32 arithmetic, and blind to dtypes."""
    return first.shape == second.shape and torch.allclose(
        first.double(), second.double(), rtol=1e-3, atol=1e-4, equal_nan=True
    )


def as_results(exercise: Exercise, returned: Any) -> Results:
    names = list(exercise.returns)
    if returned is None:
        raise Wrong("returns None.", "Is its `return` missing?")
    if len(names) == 1:
        returned = [returned]
    elif not isinstance(returned, tuple | list) or len(returned) != len(names):
        raise Wrong(f"must return {len(names)} things: {', '.join(names)}.")
    results = {}
    for name, result in zip(names, returned, strict=True):
        axes = exercise.returns[name]
        if not axes and isinstance(result, Real):
            result = torch.tensor(float(result), dtype=torch.float64)
        if not isinstance(result, Tensor):
            kind = f"a tensor [{axes}]" if axes else "one number"
            raise Wrong(f"must give `{name}` as {kind}, not as a {type(result).__name__}.")
        results[name] = result
    return results


def gradients_of(results: Results, leaves: dict[str, Tensor]) -> Results:
    """Each result is weighted at random, because in a plain sum errors can cancel."""
    gradients = {}
    for name, result in results.items():
        weights = torch.randn(result.shape, generator=torch.Generator().manual_seed(0))
        for argument, leaf in leaves.items():
            total = (weights * result).sum() + 0 * leaf.sum()
            (gradient,) = torch.autograd.grad(total, leaf, retain_graph=True)
            gradients[f"the gradient from `{name}` to `{argument}`"] = gradient
    return gradients


def attempt(exercise: Exercise, function: Answer, case: Case, gradients: bool = False) -> Trial:
    """The function gets copies, so nothing that it does can reach the next trial."""
    originals, copies = exercise.named(case), exercise.named(deepcopy(case))
    leaves = {name: copies[name].requires_grad_() for name in exercise.gradients if gradients}
    arguments = copies.values()
    with torch.enable_grad():
        returned = (
            function(*arguments)
            if exercise.observe is None
            else exercise.observe(function, *arguments)
        )
        results = as_results(exercise, returned)
        trained = {name: x for name, x in results.items() if name not in exercise.only_shown}
        flowing = gradients_of(trained, leaves)
    changed = [
        name
        for name, original in originals.items()
        if isinstance(original, Tensor) and not agree(original, copies[name])
    ]
    return Trial({name: result.detach() for name, result in results.items()}, flowing, changed)
