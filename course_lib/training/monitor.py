"""How training talks to whoever is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from tqdm import tqdm

from course_lib.progress import Advance, silent

if TYPE_CHECKING:
    from course_lib.training.inference import Segmented

Record = dict[str, float]
Preview = Callable[[], "Segmented"]  # segments a few images, at some cost


class Monitor:
    """Shows nothing. Subclasses override what they want to show."""

    def say(self, message: str) -> None:
        """One line of news."""

    def progress(
        self, task: str, done: int, total: int, unit: str
    ) -> AbstractContextManager[Advance]:
        return silent(task, done, total, unit)

    def update(self, history: list[Record], preview: Preview | None) -> None:
        """Called after each new record. There is no preview of a model in other processes."""


class TerminalMonitor(Monitor):
    """Writes to standard error, which leaves standard output to the results."""

    bar: tqdm

    def say(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    @contextmanager
    def progress(self, task: str, done: int, total: int, unit: str) -> Iterator[Advance]:
        interval = 0.2 if sys.stderr.isatty() else 30  # a log file keeps every redraw
        style = {"unit": "B", "unit_scale": True} if unit == "byte" else {"unit": unit}
        with tqdm(desc=task, initial=done, total=total, mininterval=interval, **style) as bar:
            self.bar = bar
            yield bar.update

    def update(self, history: list[Record], preview: Preview | None) -> None:
        self.bar.set_postfix(loss=f"{history[-1]['loss']:.4f}", refresh=False)
