"""`course check`: a learner's points, for each exercise and for the course."""

from collections.abc import Iterator
from pathlib import Path

from course_lib.errors import CourseError
from course_lib.grading.assignments import released
from course_lib.grading.feedback import out_of
from course_lib.grading.marks import Marked, mark_all
from course_lib.grading.submissions import Submission, read_code, resemblance, submissions_in

BAR = 30


def one_notebook(path: Path) -> Submission:
    cells = read_code(path)
    assignment = max(released(), key=lambda assignment: resemblance(cells, assignment))
    if not resemblance(cells, assignment):
        raise CourseError(f"{path} is none of the assignments: it has none of their cells")
    return Submission(assignment, path, cells)


def chosen(what: str | None, my_work: Path) -> list[Submission]:
    """what: a notebook, a folder of them, or an assignment's name or number. By default, all."""
    if what is not None and Path(what).is_file():
        return [one_notebook(Path(what))]
    if what is not None and Path(what).is_dir():
        found = [each for each in submissions_in(Path(what), released()) if each.handed_in]
        if not found:
            raise CourseError(f"{what} holds none of the assignments")
        return found
    assignments = released(None if what is None else [what])
    if not my_work.is_dir():
        raise CourseError(f"there is no {my_work} yet: `course start` lays out your copy")
    return submissions_in(my_work, assignments)


def describe(marked: Marked) -> Iterator[str]:
    line = f"{marked.submission.assignment.name:<26}{out_of(marked.points, marked.possible):>7}"
    if all(mark.message in ("Not started.", "Not marked.") for mark in marked.marks):
        yield f"{line}  {marked.marks[0].message}"
    else:
        yield line
        for mark in marked.marks:
            headline, *rest = mark.message.replace(f"`{mark.exercise}`", "It", 1).split("\n\n")
            yield f"  {mark.exercise:<24}{out_of(mark.points, mark.possible):>7}  {headline}"
            hints = [text for text in rest if "\n" not in text and "last_input" not in text]
            yield from (f"{'':<35}{hint}" for hint in hints)
    yield from (f"  Note: {problem}" for problem in marked.problems)


def progress(what: str | None, my_work: Path, seconds: int = 30) -> Iterator[str]:
    """The lines to print, each as soon as it is known."""
    results = []
    for marked in mark_all(chosen(what, my_work), seconds):
        results.append(marked)
        yield from describe(marked)
    marks = [mark for marked in results for mark in marked.marks]
    points, possible = sum(m.points for m in marks), sum(m.possible for m in marks)
    left = [mark for mark in marks if mark.points < mark.possible]
    bar = ("#" * int(BAR * points / possible)).ljust(BAR, ".")
    done = f"{len(marks) - len(left)} of {len(marks)} exercises"
    yield f"\n[{bar}] {out_of(points, possible)} points, {done}"
    if unfinished := [marked for marked in results if marked.points < marked.possible]:
        yield f"Next: {left[0].exercise}, in {unfinished[0].submission.assignment.name}."
