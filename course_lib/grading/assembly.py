"""Builds the notebook that is marked: the learner's own code, between the course's checks."""

from copy import deepcopy

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from course_lib.grading.submissions import Code, Submission, checked_by

IMPORT = "from course_lib.checks import check\n"  # the learner may have reused the name


def is_untouched(submission: Submission) -> bool:
    handed_out = {cell.source for cell in submission.assignment.notebook.cells}
    return all(cell.source in handed_out or not cell.source.strip() for cell in submission.cells)


def own_cell(cell: Code, number: int) -> NotebookNode:
    exercise = (cell.grade_id or "").removesuffix("-answer")
    where = f"the answer to {exercise}" if exercise else f"code cell {number}"
    return new_code_cell(cell.source, metadata={"where": where, "answers": exercise})


def check_cell(submission: Submission, exercise: str) -> NotebookNode:
    original = submission.assignment.checks[exercise]
    where = {"where": f"the check of {exercise}", "checks": exercise}
    return new_code_cell(IMPORT + original.source, metadata=deepcopy(original.metadata) | where)


def assemble(submission: Submission) -> tuple[list[NotebookNode], list[str]]:
    """The cells to run, and what had to be repaired.

    The given code comes first, as it was handed out, less the experiments. A check runs wherever
    the learner has it or a copy of it, and at the end if it is nowhere after its answer.
    """
    assignment = submission.assignment
    given = {cell.source for cell in assignment.given}
    cells = [
        new_code_cell(cell.source, metadata={"where": "the given code", "given": True})
        for cell in assignment.given
        if "experiment" not in cell.metadata.get("tags", [])
    ]
    seen, due, repairs = set(), set(assignment.checks), []
    for number, cell in enumerate(submission.cells, start=1):
        if exercise := checked_by(cell, assignment):
            if exercise in seen:
                repairs.append(f"the check of {exercise} was copied, and counts once")
            if cell.source.strip() != assignment.checks[exercise].source:
                repairs.append(f"the check of {exercise} was edited, and has been restored")
            seen.add(exercise)
            due.discard(exercise)
            cells.append(check_cell(submission, exercise))
        elif cell.source.strip() and cell.source not in given:
            cells.append(own_cell(cell, number))
            due.add(cells[-1].metadata.answers)
    for exercise in assignment.checks:
        if exercise not in seen:
            repairs.append(f"the check of {exercise} was missing, and has been restored")
        if exercise in due:
            cells.append(check_cell(submission, exercise))
    return cells, list(dict.fromkeys(repairs))
