"""Grades a class: one folder for each learner in, a table and feedback pages out."""

import csv
import io
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

from course_lib.errors import CourseError
from course_lib.files import write_whole
from course_lib.grading.assignments import released
from course_lib.grading.feedback import feedback_page, out_of
from course_lib.grading.marks import Marked, mark_all
from course_lib.grading.submissions import is_hidden, submissions_in

COLUMNS = ["learner", "assignment", "points", "possible", "problems"]
ENCODING = "utf-8-sig"  # without the mark, Excel garbles accents


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def table(rows: Sequence[tuple[str, Marked]]) -> bytes:
    exercises = dict.fromkeys(mark.exercise for _, marked in rows for mark in marked.marks)
    text = io.StringIO()
    # Quoted, so that a spreadsheet which splits at semicolons can't start a cell inside a name.
    writer = csv.DictWriter(text, [*COLUMNS, *exercises], quoting=csv.QUOTE_ALL)
    writer.writeheader()
    for learner, marked in rows:
        totals = f"{marked.points:g}", f"{marked.possible:g}"
        problems = as_text("; ".join(marked.problems))
        cells = as_text(learner), marked.submission.assignment.name, *totals, problems
        points = {mark.exercise: f"{mark.points:g}" for mark in marked.marks}
        writer.writerow(dict(zip(COLUMNS, cells, strict=True)) | points)
    return text.getvalue().encode(ENCODING, "replace")


def learners_in(folder: Path, feedback: Path) -> list[Path]:
    if not folder.is_dir():
        raise CourseError(f"{folder} is not a folder")
    entries = [path for path in sorted(folder.iterdir()) if not is_hidden(path, folder)]
    if loose := [path.name for path in entries if path.suffix.lower() in (".ipynb", ".zip")]:
        raise CourseError(
            f"{loose[0]} lies directly in {folder}, so it is nobody's: "
            "give each learner a folder, and unpack archives into it"
        )
    learners = [p for p in entries if p.is_dir() and p.resolve() != feedback.resolve()]
    if not learners:
        raise CourseError(f"{folder} has no folders in it: give each learner one")
    return learners


def require_free(out: Path, feedback: Path, learners: Sequence[Path]) -> None:
    """An earlier table may hold an instructor's corrections, so it is never replaced."""
    if any(out.resolve().is_relative_to(learner.resolve()) for learner in learners):
        raise CourseError(f"{out} is inside a submission; choose another output")
    for path in (out, feedback):
        if path.exists():
            raise CourseError(f"{path} exists; remove it, or choose another output")


def grade_class(
    folder: Path,
    out: Path,
    names: list[str] | None = None,
    seconds: int = 30,
    jobs: int | None = None,
    say: Callable[[str], None] = print,
) -> Path:
    """Grades the named assignments, or those that anyone handed in. Returns the pages' folder."""
    feedback = out.with_name(f"{out.stem}_feedback")
    learners, assignments = learners_in(folder, feedback), released(names)
    require_free(out, feedback, learners)
    found = [submissions_in(learner, assignments) for learner in learners]
    due = [i for i in range(len(assignments)) if names or any(each[i].handed_in for each in found)]
    if not due:
        raise CourseError(f"no folder in {folder} holds one of the assignments")
    out.parent.mkdir(parents=True, exist_ok=True)
    feedback.mkdir()  # now, so that a place which can't be written fails before the long part

    rows, pages = [], {}
    results = mark_all([each[index] for each in found for index in due], seconds, jobs)
    try:
        for learner in learners:
            name = unicodedata.normalize("NFC", learner.name)
            own = [next(results) for _ in due]
            rows += [(name, marked) for marked in own]
            pages[learner.name] = feedback_page(name, own)
            total = out_of(sum(m.points for m in own), sum(m.possible for m in own))
            say(f"{name}: {total}{', see its problems' * any(m.problems for m in own)}")
    except BaseException:
        feedback.rmdir()
        raise
    finally:
        results.close()
    write_whole(out, table(rows))
    for name, page in pages.items():
        write_whole(feedback / f"{name}.html", page.encode("utf-8", "replace"))
    return feedback
