"""Every exercise, by the name of the function that it asks for."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pkgutil import iter_modules

from course_lib.checks import assignments
from course_lib.checks.exercise import Answer, Exercise, Verdict
from course_lib.checks.judge import judge
from course_lib.checks.training_run import judge_training

EXERCISES = {
    value.reference.__name__: value
    for module in iter_modules(assignments.__path__)
    for value in vars(import_module(f"{assignments.__name__}.{module.name}")).values()
    if isinstance(value, Exercise)
}
JUDGES: dict[str, Callable[[Answer], Verdict]] = {
    **{name: partial(judge, exercise) for name, exercise in EXERCISES.items()},
    "train": judge_training,
}
