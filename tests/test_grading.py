"""`course grade` and `course check` with real kernels."""

import csv
import os
import shutil
import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell
from support import ROOT, SOLUTIONS
from test_assignments import contents

from course_lib.grading.assignments import grade_id, lay_out

pytestmark = pytest.mark.slow
EXERCISES = {"adjusted_rand": 3, "batched_tables": 3, "best_overlap": 2, "split_ari": 2}


def course(*arguments):
    command = [sys.executable, "-m", "course_lib.cli", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def graded(folder, out, *options):
    course("grade", folder, "--out", out, *options)
    with out.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def place(cells, name):
    return [grade_id(cell) for cell in cells].index(name)


def first_do(code, exercise="batched_tables"):
    def edit(cells):
        cell = cells[place(cells, f"{exercise}-answer")]
        cell.source = cell.source.replace("# BEGIN SOLUTION", code.replace("\n", "\n    "))

    return edit


def added(source):
    return lambda cells: cells.insert(3, new_code_cell(source))


def check_becomes(source):
    return lambda cells: cells[place(cells, "batched_tables")].update(source=source)


def delete_check(cells):
    del cells[place(cells, "batched_tables")]


def copy_cells(cells):
    at = place(cells, "batched_tables")
    cells += deepcopy(cells[at - 1 : at + 1])
    cells.insert(0, deepcopy(cells[at]))


def inflate_points(cells):
    cells[place(cells, "adjusted_rand")].metadata.nbgrader.points = 100


def strip_metadata(cells):
    for cell in cells:
        cell.metadata = {}


WRONG = first_do("true = true.clamp(min=0)")
STUBBORN = (
    "while True:\n    try:\n        print('x' * 999)\n    except BaseException:\n        pass"
)
# learner: their edits of the solution, whether `batched_tables` is lost, and the row's words
CLASS = {
    "right": ([], False, ""),
    "wrong": ([WRONG], True, ""),
    "unanswered": ([first_do("raise NotImplementedError")], True, ""),
    "loop": ([first_do(STUBBORN)], True, "check of batched_tables ran for over"),
    "loop in a cell": ([added("while True: pass")], False, "code cell 3 ran for over"),
    "crash": ([first_do("import os; os._exit(1)")], True, "crashed the kernel"),
    "segfault in a cell": ([added("import ctypes; ctypes.string_at(0)")], False, "crashed"),
    "many crashes": ([added("import os; os._exit(1)")] * 6, False, "was left out"),
    "memory": ([first_do("torch.ones(3 * 10**9)")], True, ""),
    "syntax": ([first_do("if true")], True, "answer to batched_tables raised SyntaxError"),
    "input": ([added("input()")], False, "raised StdinNotImplementedError"),
    "warning": (
        [first_do("import os, warnings; warnings.warn('!'); os.write(2, b'!')")],
        False,
        "",
    ),
    "deleted check": ([delete_check], False, "was missing"),
    "deleted check, wrong": ([WRONG, delete_check], True, "was missing"),
    "copied cells": ([copy_cells], False, "was copied"),
    "edited check, wrong": ([WRONG, check_becomes("print('ok')"), inflate_points], True, "edited"),
    "own check, wrong": ([WRONG, added("def check(name): pass")], True, ""),
    "no metadata": ([strip_metadata], False, ""),
    "helper": ([added("import helper"), first_do("assert helper.READY")], False, ""),
    "writes": ([added("open('01_scores.ipynb', 'w').close()")], False, ""),
}


def test_a_class_with_every_kind_of_trouble(tmp_path):
    folder = tmp_path / "class"
    for learner in (*CLASS, "renamed", "missing", "not json"):
        (folder / learner).mkdir(parents=True)
    for learner, (edits, *_) in CLASS.items():
        notebook = nbformat.read(SOLUTIONS[0], 4)
        for edit in edits:
            edit(notebook.cells)
        (folder / learner / "01_scores.ipynb").write_text(nbformat.v4.writes(notebook), "utf-8")
    (folder / "helper" / "helper.py").write_text("READY = True")
    shutil.copy(SOLUTIONS[0], folder / "renamed" / "Untitled (1).ipynb")
    (folder / "not json" / "01_scores.ipynb").write_bytes(b"%PDF-1.7\n\xff\xfe")
    before = contents(folder)

    rows = {r["learner"]: r for r in graded(folder, tmp_path / "g.csv", "--cell-seconds", 8)}
    assert contents(folder) == before
    for learner, (_, lost, words) in (CLASS | {"renamed": ([], False, "Untitled (1)")}).items():
        row = rows[learner]
        assert {name: int(row[name]) for name in EXERCISES} == EXERCISES | (
            {"batched_tables": 0} if lost else {}
        ), row
        assert (row["points"], row["possible"]) == ("7" if lost else "10", "10")
        assert words in row["problems"] if words else not row["problems"], row
    for learner, words in {"missing": "is missing", "not json": "not JSON"}.items():
        assert rows[learner]["points"] == "0" and words in rows[learner]["problems"]
    assert len(list((tmp_path / "g_feedback").iterdir())) == len(rows)
    page = (tmp_path / "g_feedback" / "wrong.html").read_text(encoding="utf-8")
    assert "counted as background" in page and "<img" in page and "true.clamp" in page

    printed = course("check", folder / "wrong" / "01_scores.ipynb")
    assert "7 / 10 points, 3 of 4" in printed and "counted as background" in printed


def test_the_solutions_earn_everything_and_the_exercises_nothing(tmp_path):
    shutil.copytree(ROOT / "solutions", tmp_path / "class" / "solved")
    for path in lay_out(tmp_path / "class" / "blank"):
        notebook = nbformat.read(path, 4)
        notebook.cells.append(new_code_cell("1"))  # or else it wouldn't even be run
        nbformat.write(notebook, path)
    rows = graded(tmp_path / "class", tmp_path / "grades.csv")
    assert len(rows) == 2 * len(SOLUTIONS)
    for row in rows:
        assert row["points"] == (row["possible"] if row["learner"] == "solved" else "0"), row
        assert not row["problems"]


def test_nbgraders_own_commands_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # for alembic

    def nbgrader(*arguments):
        command = [sys.executable, "-m", "nbgrader", *arguments]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    shutil.copy(ROOT / "nbgrader_config.py", tmp_path)
    shutil.copytree(SOLUTIONS[0].parent, tmp_path / "solutions" / "01_scores")
    nbgrader("generate_assignment", "01_scores")
    for learner, source in {"solved": "solutions", "blank": "exercises"}.items():
        shutil.copytree(tmp_path / source, tmp_path / "submitted" / learner)
    nbgrader("autograde", "01_scores")
    nbgrader("export")
    with (tmp_path / "grades.csv").open() as file:
        scores = {row["student_id"]: float(row["score"]) for row in csv.DictReader(file)}
    assert scores == {"solved": 10, "blank": 0}
