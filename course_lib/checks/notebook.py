"""The two functions that an assignment's cells call."""

import sys
from contextlib import redirect_stderr
from copy import deepcopy
from typing import Any

import torch

from course_lib.checks.calling import UNANSWERED, explain
from course_lib.checks.catalogue import JUDGES
from course_lib.checks.exercise import Case, Verdict, Wrong
from course_lib.checks.report import report, sentences
from course_lib.errors import CourseError

last: dict[str, Any] = {}


class NotPassed(CourseError):
    """A check must raise, or nbgrader and nbval would take it for a pass."""

    def __init__(self, message: str, brief: str) -> None:
        super().__init__(message)
        self.brief = brief

    def _render_traceback_(self) -> list[str]:
        return [self.brief]


def verdict_on(name: str, answer: Any, seed: int = 0) -> Verdict:
    """The same answer always gets the same verdict, and the caller's random numbers are kept."""
    if name not in JUDGES:
        raise CourseError(f"there is no exercise called {name!r}")
    if not callable(answer):
        return Verdict(
            False, "is not defined as a function. Run the cell above, and fix any error."
        )
    # nbgrader takes the points for anything on standard error, even a warning.
    with torch.random.fork_rng([]), redirect_stderr(sys.stdout):
        torch.default_generator.manual_seed(seed)
        try:
            return JUDGES[name](answer)
        except Wrong as wrong:
            return wrong.verdict
        except (Exception, SystemExit) as error:
            return explain(error, {}).verdict


def check(name: str) -> None:
    """Test the caller's function of this name, and say what is wrong with it."""
    verdict = verdict_on(name, sys._getframe(1).f_globals.get(name))
    if verdict.headline == UNANSWERED:
        (stub,) = verdict.hints
        message = f"`{name}` needs `{stub}`, which is not answered yet."
        message = f"`{name}` {UNANSWERED}" if stub == name else message
        raise NotPassed(message, message)
    if verdict.inputs:
        last.clear()
        last.update(verdict.inputs)
    report(name, verdict)
    if not verdict.passed:
        raise NotPassed(" ".join(sentences(name, verdict)), "No points yet.")


def last_input() -> Case:
    """The arguments on which a check last found a wrong result."""
    if not last:
        raise CourseError("no check has shown an input yet")
    return deepcopy(tuple(last.values()))
