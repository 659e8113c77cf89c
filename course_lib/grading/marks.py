"""From a submission to its marks."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from threading import Event

from nbformat import NotebookNode

from course_lib.errors import CourseError
from course_lib.grading.assembly import assemble, is_untouched
from course_lib.grading.submissions import Submission
from course_lib.threads import cores

try:
    from nbgrader.utils import determine_grade

    from course_lib.grading.execution import error_of, execute, raised
except ModuleNotFoundError as missing:
    raise CourseError('marking needs nbgrader: pip install --editable ".[grading]"') from missing


@dataclass(frozen=True)
class Mark:
    exercise: str
    points: float
    possible: float
    message: str
    picture: str | None = None  # a JPEG in base 64


@dataclass(frozen=True)
class Marked:
    submission: Submission
    marks: tuple[Mark, ...]
    problems: tuple[str, ...]

    @property
    def points(self) -> float:
        return sum(mark.points for mark in self.marks)

    @property
    def possible(self) -> float:
        return sum(mark.possible for mark in self.marks)


def unmarked(submission: Submission, message: str, *problems: str) -> Marked:
    checks = submission.assignment.checks.items()
    marks = tuple(Mark(name, 0, cell.metadata.nbgrader.points, message) for name, cell in checks)
    return Marked(submission, marks, (*submission.problems, *problems))


def mark_of(cell: NotebookNode) -> Mark:
    """nbgrader gives full points to a cell without output, so a pass must also have been shown."""
    points, possible = determine_grade(cell)
    shown = [output for output in cell.outputs if output.output_type == "display_data"]
    verdict = next((output for output in reversed(shown) if "passed" in output.metadata), None)
    if "stopped" in cell.metadata:
        return Mark(cell.metadata.checks, 0, possible, f"It {cell.metadata.stopped}.")
    if verdict is None:
        message = error.evalue if (error := error_of(cell)) else "The check gave no verdict."
        return Mark(cell.metadata.checks, 0, possible, message)
    pictures = [out.data["image/jpeg"] for out in shown if "image/jpeg" in out.data]
    points = points if verdict.metadata.passed and points else 0
    return Mark(cell.metadata.checks, points, possible, verdict.data["text/plain"], *pictures[-1:])


def troubles(cells: Sequence[NotebookNode]) -> Iterator[str]:
    for cell in cells:
        facts = cell.metadata
        if trouble := facts.get("stopped") or ("checks" not in facts and raised(cell)):
            yield f"{facts.where} {trouble}"


def mark(submission: Submission, seconds: int, cancelled: Event) -> Marked:
    if submission.path is None:
        return unmarked(submission, "Not marked.")
    if is_untouched(submission):
        return unmarked(submission, "Not started.")
    cells, repairs = assemble(submission)
    try:
        execute(cells, submission.path.parent, seconds, cancelled)
        marks = [mark_of(cell) for cell in cells if "checks" in cell.metadata]
    except Exception as error:  # whatever it is, the other submissions are still marked
        return unmarked(submission, "Not marked.", f"marking failed: {error}")
    best = tuple(
        max((mark for mark in marks if mark.exercise == name), key=lambda mark: mark.points)
        for name in submission.assignment.checks
    )
    return Marked(submission, best, (*submission.problems, *repairs, *troubles(cells)))


def mark_all(
    submissions: Sequence[Submission], seconds: int = 30, jobs: int | None = None
) -> Generator[Marked, None, None]:
    """In order, with a kernel on each core, up to eight. seconds: the limit of one cell."""
    pool, cancelled = ThreadPoolExecutor(jobs or min(cores(), 8)), Event()
    try:
        yield from pool.map(partial(mark, seconds=seconds, cancelled=cancelled), submissions)
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
