"""The assignments as they are handed out, and each learner's own copy of them."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from course_lib.errors import CourseError

EXERCISES = Path(__file__).parents[2] / "exercises"
MY_WORK = EXERCISES.with_name("my_work")


def grade_id(cell: NotebookNode) -> str | None:
    return cell.metadata.get("nbgrader", {}).get("grade_id")


@dataclass(frozen=True)
class Assignment:
    path: Path
    notebook: NotebookNode

    @property
    def name(self) -> str:
        return self.path.stem

    def cells(self, role: str) -> list[NotebookNode]:
        return [cell for cell in self.notebook.cells if cell.metadata.get("nbgrader", {}).get(role)]

    @property
    def checks(self) -> dict[str, NotebookNode]:
        """By exercise. A check cell's id is the name of the function that it tests."""
        return {cell.metadata.nbgrader.grade_id: cell for cell in self.cells("grade")}

    @property
    def given(self) -> list[NotebookNode]:
        """The code that is neither an answer nor a check."""
        return [c for c in self.notebook.cells if c.cell_type == "code" and not grade_id(c)]


def released(names: list[str] | None = None) -> list[Assignment]:
    """All of them, or those with these names or numbers."""
    paths = sorted(EXERCISES.glob("*/*.ipynb"))
    if not paths:
        raise CourseError("the assignments are not in the package: install it from a clone")
    by_name = {key: path for path in paths for key in (path.stem, path.stem[:2].lstrip("0"))}
    by_name |= {path.stem[:2]: path for path in paths}
    for name in names or []:
        if name not in by_name:
            known = ", ".join(path.stem for path in paths)
            raise CourseError(f"there is no assignment or notebook {name!r}; there are {known}")
    chosen = sorted({by_name[name] for name in names}) if names else paths
    return [Assignment(path, nbformat.read(path, 4)) for path in chosen]


def lay_out(folder: Path) -> list[Path]:
    """Copies the assignments that the folder lacks, and returns them. Nothing is overwritten."""
    added = []
    for assignment in released():
        copy = folder / assignment.name / assignment.path.name
        if not any(copy.parent.glob("*.ipynb")):  # a renamed copy counts too
            copy.parent.mkdir(parents=True, exist_ok=True)
            added.append(shutil.copyfile(assignment.path, copy))
    return added
