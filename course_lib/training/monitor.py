"""How training talks to whoever is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tqdm import tqdm

if TYPE_CHECKING:
    from course_lib.training.inference import Segmented

Record = dict[str, float]


class Monitor:
    """Shows nothing. Subclasses override what they want to show."""

    def say(self, message: str) -> None:
        """One line of news."""

    @contextmanager
    def progress(
        self, task: str, done: int, total: int, unit: str
    ) -> Iterator[Callable[[int], object]]:
        """Yields a function to call with each amount of work that is finished."""
        yield lambda amount: None

    def update(self, history: list[Record], preview: Callable[[], "Segmented"]) -> None:
        """Called after each new record. `preview` segments a few images, at some cost."""


class TerminalMonitor(Monitor):
    """Writes to standard error, which leaves standard output to the results."""

    bar: tqdm

    def say(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    @contextmanager
    def progress(
        self, task: str, done: int, total: int, unit: str
    ) -> Iterator[Callable[[int], object]]:
        interval = 0.2 if sys.stderr.isatty() else 30  # a log file keeps every redraw
        with tqdm(desc=task, initial=done, total=total, unit=unit, mininterval=interval) as bar:
            self.bar = bar
            yield bar.update

    def update(self, history: list[Record], preview: Callable[[], "Segmented"]) -> None:
        self.bar.set_postfix(loss=f"{history[-1]['loss']:.4f}", refresh=False)
