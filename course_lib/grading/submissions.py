"""Reads a learner's notebooks, and tells which assignment each is. No file is changed."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from course_lib.errors import CourseError
from course_lib.grading.assignments import Assignment

LARGEST = 50_000_000  # bytes of one notebook


class Code(NamedTuple):
    source: str
    grade_id: str | None


@dataclass(frozen=True)
class Submission:
    """`path` is `None` where there is nothing to mark, and `problems` then says why."""

    assignment: Assignment
    path: Path | None = None
    cells: tuple[Code, ...] = ()
    problems: tuple[str, ...] = ()
    handed_in: bool = True


def read_code(path: Path) -> tuple[Code, ...]:
    """Only the code cells, so a fault anywhere else in the notebook costs nothing."""
    try:
        if path.stat().st_size > LARGEST:
            raise CourseError(f"{path.name} is over {LARGEST // 10**6} MB: clear its outputs")
        notebook = json.loads(path.read_bytes())
    except OSError as error:
        raise CourseError(f"{path.name} can't be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise CourseError(f"{path.name} is not JSON, so it is no notebook ({error})") from error
    try:
        cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
        ids = [cell.get("metadata", {}).get("nbgrader", {}).get("grade_id") for cell in cells]
        return tuple(
            Code("".join(cell["source"]).replace("\r\n", "\n"), name and str(name))
            for cell, name in zip(cells, ids, strict=True)
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise CourseError(f"{path.name} is JSON, but not a notebook") from error


def checked_by(cell: Code, assignment: Assignment) -> str | None:
    """The exercise whose check this is. Some editors drop a cell's metadata, so text counts too."""
    if cell.grade_id in assignment.checks:
        return cell.grade_id
    call = re.fullmatch(r"""check\(["'](\w+)["']\)""", cell.source.strip())
    return call[1] if call and call[1] in assignment.checks else None


def resemblance(cells: Sequence[Code], assignment: Assignment) -> int:
    own = {cell.metadata.nbgrader.grade_id for cell in assignment.cells("solution")}
    return sum(cell.grade_id in own or bool(checked_by(cell, assignment)) for cell in cells)


def is_hidden(path: Path, folder: Path) -> bool:
    """Such as Jupyter's checkpoints, and what macOS puts in an archive."""
    return any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)


def submissions_in(folder: Path, assignments: Sequence[Assignment]) -> list[Submission]:
    """One for each assignment. A notebook is known by its cells, wherever it lies in the folder."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if ".ipynb" in path.name.lower() and path.is_file() and not is_hidden(path, folder)
    ]
    read, unreadable = {}, {}
    for path in files:
        try:
            read[path] = read_code(path)
        except CourseError as error:
            unreadable[path] = str(error)
    return [choose(assignment, folder, read, unreadable) for assignment in assignments]


def choose(
    assignment: Assignment,
    folder: Path,
    read: dict[Path, tuple[Code, ...]],
    unreadable: dict[Path, str],
) -> Submission:
    expected = assignment.path.name
    alike = [path for path, cells in read.items() if resemblance(cells, assignment)]
    named = [path for path in (*read, *unreadable) if path.name == expected]
    candidates = [path for path in named if path in alike or path in unreadable] or alike or named
    candidates = [path for path in candidates if path in read] or candidates
    if not candidates:
        reasons = f"{expected} is missing", *unreadable.values()
        return Submission(assignment, problems=reasons, handed_in=False)
    path = candidates[0]
    if path in unreadable:
        return Submission(assignment, problems=(unreadable[path],))
    if len({read[each] for each in candidates}) > 1:
        names = ", ".join(each.relative_to(folder).as_posix() for each in candidates)
        return Submission(
            assignment, problems=(f"there are several versions; keep one of {names}",)
        )
    others = [each.name for each in alike if read[each] != read[path]]
    problems = [f"{expected} is missing, so {path.name} was marked"] * (path.name != expected)
    problems += [f"{name} is another version, and was not marked" for name in others]
    return Submission(assignment, path, read[path], tuple(problems))
