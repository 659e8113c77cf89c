"""Marks an answer: type and shape, then values, then gradients, then properties.

A wrong answer is named by making the known mistakes in the reference, singly and in pairs, until
the reference gives the same wrong results.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, combinations

import torch

from course_lib.checks.calling import explain, own_work
from course_lib.checks.exercise import Answer, Case, Exercise, Verdict, Wrong
from course_lib.checks.trial import Results, agree, attempt


def judge(exercise: Exercise, answer: Answer) -> Verdict:
    cases = list(exercise.cases())
    compare(exercise, answer, cases, gradients=False)
    if exercise.gradients:
        compare(exercise, answer, cases, gradients=True)
    for test in exercise.properties:
        test(answer)
    return Verdict(True, "is right.")


def results_of(exercise: Exercise, function: Answer, case: Case, gradients: bool) -> Results:
    trial = attempt(exercise, function, case, gradients)
    if trial.changed:
        raise Wrong(
            f"changes its argument `{trial.changed[0]}`.",
            "Whoever called it still needs that tensor. Look for `+=`, `x[...] = ` or a method "
            "that ends in `_`, and work on a copy.",
        )
    return trial.gradients if gradients else trial.values


def same(first: Results, second: Results) -> bool:
    return all(agree(first[name], second[name]) for name in first)


def compare(exercise: Exercise, answer: Answer, cases: Sequence[Case], gradients: bool) -> None:
    actual = []
    for case in cases:
        try:
            actual.append(results_of(exercise, own_work(answer), case, gradients))
        except Wrong:
            raise
        except (Exception, SystemExit) as error:
            raise explain(error, exercise.named(case)) from None

    for case, results in zip(cases, actual, strict=True):
        expected = results_of(exercise, exercise.reference, case, gradients)
        wrong = [name for name in expected if not agree(expected[name], results[name])]
        if not wrong:
            continue
        misshapen = [name for name in wrong if expected[name].shape != results[name].shape]
        name = (misshapen or wrong)[0]
        if gradients:
            headline = f"has the right values, but {name} is wrong."
        elif misshapen:
            headline = (
                f"gives `{name}` the shape {list(results[name].shape)}, and it should be "
                f"[{exercise.returns[name]}], here {list(expected[name].shape)}."
            )
        else:
            headline = f"gives `{name}` the wrong values."
        hints = known_slips(exercise, cases, actual, gradients)
        if not hints and gradients and not results[name].any():
            hints = ["No gradient arrives. Look for `detach`, `no_grad`, `item` or an argmax."]
        if not hints and not misshapen:
            hints = symptoms([each[name] for each in actual], expected[name], results[name])
        compared = (name, expected[name], results[name])
        raise Wrong(headline, *hints, inputs=exercise.named(case), compared=compared)


def known_slips(
    exercise: Exercise, cases: Sequence[Case], actual: Sequence[Results], gradients: bool
) -> list[str]:
    for slips in chain(combinations(exercise.hints, 1), combinations(exercise.hints, 2)):
        slipping = exercise.slipping(slips)
        with suppress(RuntimeError, IndexError, ValueError):  # some slips don't go together
            if all(
                same(results, results_of(exercise, slipping, case, gradients))
                for case, results in zip(cases, actual, strict=True)
            ):
                return [exercise.hints[slip] for slip in slips]
    return []


def symptoms(
    every: Sequence[torch.Tensor], expected: torch.Tensor, actual: torch.Tensor
) -> list[str]:
    """What can be said of a mistake that is none of the known ones."""
    if not actual.isfinite().all():
        return ["It holds NaN or infinity. Look for 0 / 0, the log of 0, or an exp that overflows."]
    if len(torch.cat([each.double().flatten() for each in every]).unique()) == 1:
        return ["It is the same number everywhere, whatever the input."]
    expected, actual = expected.double(), actual.double()
    factor = (actual * expected).sum() / expected.square().sum()
    if expected.numel() > 2 and abs(factor) > 1e-6 and agree(actual / factor, expected):
        return [f"It is {factor:.3g} times what it should be."]
    return ["This is none of the mistakes that the check knows. Work through the input by hand."]
