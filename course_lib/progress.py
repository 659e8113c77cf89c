"""How long work reports on itself, without knowing who shows it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], object]  # takes each amount of work that is finished
Progress = Callable[[str, int, int, str], AbstractContextManager[Advance]]


@contextmanager
def silent(task: str, done: int, total: int, unit: str) -> Iterator[Advance]:
    yield lambda amount: None
