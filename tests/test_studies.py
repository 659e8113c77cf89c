"""The stored comparisons, and the command that makes them."""

import pytest
from support import Recorder, tiny_pixels
from typer.testing import CliRunner

from course_lib.cli import app
from course_lib.errors import CourseError
from course_lib.training import loop
from course_lib.training.evaluation import evaluate
from course_lib.training.studies import STUDIES, Study, varied
from course_lib.training.study_tables import read_study, run_name, run_study, study_runs


@pytest.fixture
def tiny(monkeypatch):
    variants = varied(tiny_pixels(), {"plain": "", "two, = slots": "model.slots.count=2"})
    monkeypatch.setitem(STUDIES, "tiny", Study("How many?", variants))
    return STUDIES["tiny"]


@pytest.mark.parametrize("name", STUDIES)
def test_a_stored_table_comes_from_todays_recipes(name):
    stored = [(row["variant"], row["run"]) for row in read_study(name).rows]
    expected = [(label, run_name(recipe)) for label, recipe in study_runs(STUDIES[name])]
    assert stored == expected, "run `make studies`"
    assert len(set(stored)) == 3 * len(STUDIES[name].variants)


def test_a_table_holds_each_runs_scores(tmp_path, tiny):
    table = run_study("tiny", tmp_path)
    assert table == read_study("tiny", tmp_path) and table.variants == list(tiny.variants)
    scores = [evaluate(tmp_path / row["run"]) for row in table.rows[3:]]
    for metric, expected in (
        ("mbo", [100 * s.model["mbo"] for s in scores]),
        ("grid_fg_ari", [100 * s.baselines["grid"]["fg_ari"] for s in scores]),
    ):
        assert table.scores("two, = slots", metric) == pytest.approx(expected, abs=0.006)
    assert len(set(table.scores("plain", "mbo"))) == 3


def test_an_interrupted_study_goes_on_and_repeats_nothing(tmp_path, tiny, monkeypatch):
    whole = run_study("tiny", tmp_path / "whole")
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run_study("tiny", tmp_path / "broken", monitor=Recorder(stop_at=4))
    assert not (tmp_path / "broken" / "tiny.csv").exists()
    assert run_study("tiny", tmp_path / "broken") == whole

    monkeypatch.setattr(loop, "train", None)
    result = CliRunner().invoke(app, ["study", "tiny", "--out", str(tmp_path / "broken")])
    assert result.exit_code == 0 and str(whole) in result.stdout


def test_an_unknown_study_is_named_before_any_is_run(tmp_path, tiny):
    result = CliRunner().invoke(app, ["study", "tiny", "typo", "--out", str(tmp_path / "out")])
    assert isinstance(result.exception, CourseError) and "'typo'" in str(result.exception)
    assert not (tmp_path / "out").exists()
