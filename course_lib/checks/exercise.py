"""What a check knows about an exercise, and what it concludes about an answer."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor

Answer = Callable[..., Any]
Case = tuple[Any, ...]  # the arguments of one call
Slips = frozenset[str]  # the mistakes that a reference is asked to make
NONE: Slips = frozenset()


@dataclass(frozen=True)
class Verdict:
    passed: bool
    headline: str
    hints: tuple[str, ...] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)  # of the call that went wrong
    compared: tuple[str, Tensor, Tensor] | None = None  # what it is, expected, actual
    draw: Callable[[], Any] | None = None  # a figure of the exercise's own


class Wrong(Exception):
    """Ends a check at its first finding."""

    def __init__(self, headline: str, *hints: str, **details: Any) -> None:
        self.verdict = Verdict(False, headline, hints, **details)


@dataclass(frozen=True)
class Exercise:
    """reference: the right answer, which makes the mistakes named in its keyword `slips`.
    returns: the name and the axes of each result.
    cases: the calls to compare. The first is small enough to show.
    hints: what to say for each slip. It must not give the code away.
    gradients: the arguments whose gradients must be right too.
    only_shown: the results that nothing is trained through, so that their gradients are free.
    observe: turns a function and a case into results, where the return value is not the result.
    properties: further tests of an answer whose values are right. They raise `Wrong`.
    """

    reference: Answer
    returns: Mapping[str, str]
    cases: Callable[[], Iterable[Case]]
    hints: Mapping[str, str]
    gradients: tuple[str, ...] = ()
    only_shown: tuple[str, ...] = ()
    observe: Callable[..., Any] | None = None
    properties: tuple[Callable[[Answer], None], ...] = ()

    def slipping(self, slips: Iterable[str]) -> Answer:
        return partial(self.reference, slips=frozenset(slips))

    def named(self, case: Case) -> dict[str, Any]:
        return dict(zip(inspect.signature(self.reference).parameters, case, strict=False))


def exercise(**fields: Any) -> Callable[[Answer], Exercise]:
    return lambda reference: Exercise(reference, **fields)
