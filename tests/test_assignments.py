"""The assignments' form, how they are handed out, and how a submission is found and repaired."""

import csv
import json
import shutil
import subprocess
import sys
import unicodedata

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LESSONS, ROOT, SOLUTIONS

from course_lib.errors import CourseError
from course_lib.grading.assembly import assemble
from course_lib.grading.assignments import lay_out, released
from course_lib.grading.classroom import grade_class
from course_lib.grading.feedback import feedback_page
from course_lib.grading.marks import Mark, Marked
from course_lib.grading.progress import progress
from course_lib.grading.submissions import Code, Submission, read_code, submissions_in

ASSIGNMENTS = released()
FIRST = ASSIGNMENTS[0]


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_exercises_are_what_nbgrader_makes_of_the_solutions(tmp_path):
    shutil.copytree(ROOT / "solutions", tmp_path / "solutions")
    shutil.copy(ROOT / "nbgrader_config.py", tmp_path)
    command = [sys.executable, "-m", "nbgrader", "generate_assignment", "*", "--no-db"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    made = {path.stem: nbformat.read(path, 4) for path in tmp_path.glob("exercises/*/*.ipynb")}
    assert made == {a.name: a.notebook for a in ASSIGNMENTS}, "run `make exercises`"


@pytest.mark.parametrize("number", range(len(SOLUTIONS)))
def test_an_assignment_has_its_parts_and_gives_nothing_away(number):
    assignment, solved = ASSIGNMENTS[number], nbformat.read(SOLUTIONS[number], 4).cells
    text, count = "\n".join(c.source for c in assignment.notebook.cells), len(assignment.checks)
    points = [cell.metadata.nbgrader.points for cell in assignment.checks.values()]
    assert f"*{count} exercises · {sum(points)} points" in text
    assert text.count("<summary>Hint 1") == text.count("raise NotImplementedError") == count
    assert sum("explanation" in cell.metadata.get("tags", []) for cell in solved) == count
    assert "SOLUTION" not in text and "Why it works" not in text
    for part, (name, cell) in zip(
        text.split("*Difficulty ")[1:], assignment.checks.items(), strict=True
    ):
        assert f"minutes · {cell.metadata.nbgrader.points} points*" in part
        assert f"def {name}(" in part and cell.source == f'check("{name}")'
    if number < 10:
        assert 3 <= count <= 5
        assert f"exercises/{assignment.name}/" in LESSONS[number + 1].read_text(encoding="utf-8")


def test_laying_out_never_touches_work(tmp_path):
    edited, renamed, deleted, *_ = lay_out(tmp_path)
    edited.write_text("my answers")
    renamed.rename(renamed.with_name("mine.ipynb"))
    before = contents(tmp_path)
    deleted.unlink()
    assert lay_out(tmp_path) == [deleted] and contents(tmp_path) == before


def test_untouched_work_has_no_points(tmp_path):
    lay_out(tmp_path)
    lines = list(progress(None, tmp_path))
    assert sum("Not started" in line for line in lines) == len(ASSIGNMENTS)
    assert "] 0 / 125 points" in lines[-2] and "adjusted_rand" in lines[-1]
    assert len(list(progress("2", tmp_path))) == 3
    with pytest.raises(CourseError, match="no assignment or notebook '99'"):
        list(progress("99", tmp_path))
    with pytest.raises(CourseError, match="none of the assignments"):
        list(progress(str(LESSONS[1]), tmp_path))
    with pytest.raises(CourseError, match="course start"):
        list(progress(None, tmp_path / "nowhere"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = FIRST.path.read_text(encoding="utf-8").replace('\\n"', '\\r\\n"').replace("\n", "\r\n")
    (tmp_path / "saved.ipynb").write_bytes(text.encode(encoding))
    assert read_code(tmp_path / "saved.ipynb") == read_code(FIRST.path)


SOLVED, BLANK = SOLUTIONS[0].read_text("utf-8"), FIRST.path.read_text("utf-8")


@pytest.mark.parametrize(
    ("files", "marked", "problem"),
    [
        ({"a/b/01_scores.ipynb": SOLVED}, "01_scores.ipynb", None),
        ({"01_scores.ipynb": SOLVED, "copy.ipynb": SOLVED}, "01_scores.ipynb", None),
        ({"01_scores (1).IPYNB": SOLVED}, "01_scores (1).IPYNB", "is missing, so"),
        ({"01_scores.ipynb.txt": SOLVED}, "01_scores.ipynb.txt", "is missing, so"),
        (
            {"01_scores.ipynb": SOLVED, "old.ipynb": BLANK},
            "01_scores.ipynb",
            "old.ipynb is another",
        ),
        ({"a.ipynb": SOLVED, "b.ipynb": BLANK}, None, "several versions"),
        ({".ipynb_checkpoints/01_scores-checkpoint.ipynb": SOLVED}, None, "is missing"),
        ({"01_scores.ipynb": SOLVED, "._01_scores.ipynb": "\0"}, "01_scores.ipynb", None),
        ({"01_scores.ipynb": SOLVED[:900]}, None, "not JSON"),
        ({"01_scores.ipynb": ""}, None, "not JSON"),
        ({"01_scores.ipynb": "[1]"}, None, "not a notebook"),
        ({"mine.ipynb": "<html>"}, None, "mine.ipynb is not JSON"),
    ],
    ids=range(12),
)
def test_which_file_is_marked(tmp_path, files, marked, problem):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (submission,) = submissions_in(tmp_path, [FIRST])
    assert (submission.path and submission.path.name) == marked
    assert problem in "; ".join(submission.problems) if problem else not submission.problems


@given(st.lists(st.sampled_from(read_code(SOLUTIONS[0])), max_size=25), st.booleans())
def test_however_cells_are_shuffled_each_check_runs_after_its_answer(cells, edited):
    if edited:
        cells = [c._replace(source="pass") if c.grade_id in FIRST.checks else c for c in cells]
    assembled, _ = assemble(Submission(FIRST, SOLUTIONS[0], tuple(cells)))
    for name in FIRST.checks:
        about = [
            cell.source
            for cell in assembled
            if f'"{name}"' in cell.source or f"def {name}(" in cell.source
        ]
        assert about[-1].endswith(f'check("{name}")')


def test_names_stay_text(tmp_path):
    names = ["=1+1", "+SUM(A1)", "@home", "Núñez, María", "a;=b", "O'Neil & <b>Co", "李 雷"]
    for name in names:
        folder = tmp_path / "class" / unicodedata.normalize("NFD", name)
        folder.mkdir(parents=True)
        shutil.copy(FIRST.path, folder)
    pages = grade_class(tmp_path / "class", tmp_path / "grades.csv")
    with (tmp_path / "grades.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["learner"] for row in rows} == {f"'{n}" for n in names[:3]} | set(names[3:])
    assert {(row["assignment"], row["points"]) for row in rows} == {("01_scores", "0")}
    assert b'"a;=b"' in (tmp_path / "grades.csv").read_bytes()
    text = "".join(page.read_text(encoding="utf-8") for page in pages.iterdir())
    assert "<h1>Núñez, María:" in text and "<h1>=1+1:" in text and "&amp; &lt;b&gt;Co" in text


def test_nothing_of_a_learners_becomes_markup():
    bad = '"><script>alert(1)</script>'
    submission = Submission(FIRST, FIRST.path, (Code(f"def split_ari(): {bad}", None),))
    marks = (Mark("split_ari", 0, 2, f"{bad}\n\n{bad}\n{bad}", bad),)
    page = feedback_page(bad, [Marked(submission, marks, (bad,))])
    assert "<script" not in page and page.count("&lt;script") == 8


def test_grading_refuses_what_would_lose_or_miss_work(tmp_path):
    folder, out = tmp_path / "class", tmp_path / "grades.csv"

    def refused(words, out=out):
        with pytest.raises(CourseError, match=words):
            grade_class(folder, out)

    refused("not a folder")
    folder.mkdir()
    refused("no folders")
    (folder / "ada").mkdir()
    refused("holds one of the assignments")
    (folder / "ada" / "01_scores.ipynb").write_text(json.dumps({"cells": []}))
    refused("inside a submission", folder / "ada" / "grades.csv")
    out.write_text("corrected by hand")
    refused("exists")
    (folder / "grace.zip").touch()
    refused("nobody's")
    assert out.read_text() == "corrected by hand"
