"""The stored comparisons, and the command that makes them."""

from dataclasses import dataclass, fields, replace

import pandas as pd
import pytest
from support import TINY_PIXELS, TINY_VIT, Recorder, arguments, tiny_pixels
from typer.testing import CliRunner

from course_lib.cli import app
from course_lib.errors import CourseError
from course_lib.studies.catalogue import NO_REVIVAL, STUDIES, Study, varied
from course_lib.studies.runs import run_name, run_study
from course_lib.studies.tables import StudyTable, read_study
from course_lib.training import loop
from course_lib.training.evaluation import evaluate
from course_lib.training.loop import train
from course_lib.training.recipes.config import DEFAULTS, ImageRecipe


@pytest.fixture
def tiny(monkeypatch):
    variants = varied(
        " ".join(["shapes-quick", *arguments(TINY_PIXELS)]),
        {"plain": "", "two, = slots": "model.slots.count=2"},
    )
    monkeypatch.setitem(STUDIES, "tiny", Study("How many?", variants))
    return STUDIES["tiny"]


@pytest.mark.parametrize("name", STUDIES)
def test_a_stored_table_comes_from_todays_recipes(name):
    table, variants = read_study(name), list(STUDIES[name].recipes().items())
    if STUDIES[name].until_plateau:
        variants = variants[: table.variants.index(table.plateau()) + 2]
    seeds = STUDIES[name].seeds
    expected = [(label, run_name(replace(r, seed=seed))) for label, r in variants for seed in seeds]
    assert list(zip(table.runs["variant"], table.runs["run"], strict=True)) == expected, (
        "run `make studies`"
    )
    assert len({run for _, run in expected}) == len(expected)


def test_a_table_holds_each_runs_scores(tmp_path, tiny):
    table = run_study("tiny", tmp_path)
    assert table.runs.equals(read_study("tiny", tmp_path).runs) and table.variants == list(
        tiny.short
    )
    scores = [evaluate(tmp_path / run) for run in table.runs["run"][3:]]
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
    assert run_study("tiny", tmp_path / "broken").runs.equals(whole.runs)

    monkeypatch.setattr(loop, "take_steps", None)
    monkeypatch.setattr("course_lib.training.evaluation.evaluate", None)
    result = CliRunner().invoke(app, ["study", "tiny", "--out", str(tmp_path / "broken")])
    assert result.exit_code == 0 and str(whole) in result.stdout


def test_a_new_setting_renames_only_the_runs_that_use_it(monkeypatch):
    @dataclass(frozen=True)
    class Later(ImageRecipe):
        novelty: float = 0.0

    recipe = tiny_pixels()
    name, own = run_name(recipe), {f.name: getattr(recipe, f.name) for f in fields(recipe)}
    monkeypatch.setitem(DEFAULTS, "image", Later("", 1))
    assert run_name(Later(**own)) == name != run_name(Later(**own, novelty=1.0))


def test_a_study_finds_its_runs_under_the_names_that_they_have(tmp_path, tiny, monkeypatch):
    train(tiny_pixels(), tmp_path / "shapes-quick-0123456789")
    assert run_study("tiny", tmp_path, seeds=[0]).runs["run"][0] == "shapes-quick-0123456789"
    assert len(list(tmp_path.glob("shapes-quick-*"))) == 2


def test_an_unknown_study_is_named_before_any_is_run(tmp_path, tiny):
    result = CliRunner().invoke(app, ["study", "tiny", "typo", "--out", str(tmp_path / "out")])
    assert isinstance(result.exception, CourseError) and "'typo'" in str(result.exception)
    assert not (tmp_path / "out").exists()


def test_the_papers_perplexities_choose_the_papers_codebook():
    quoted = {"256": 176.9, "512": 253.9, "1024": 242.8}
    rows = pd.DataFrame(quoted.items(), columns=["variant", "perplexity"])
    assert StudyTable("", rows).plateau() == "512" and StudyTable("", rows[:2]).plateau() is None


def test_doubling_stops_at_the_plateau(tmp_path, monkeypatch):
    sizes = {str(size): f"model.top_down.codes={size}" for size in (1, 8, 512, 1024, 2048)}
    study = Study(
        "", varied(" ".join(["things-study", *arguments(TINY_VIT), NO_REVIVAL]), sizes), None, True
    )
    monkeypatch.setitem(STUDIES, "tiny", study)
    table = run_study("tiny", tmp_path, seeds=[0])
    assert table.plateau() == "512" and table.variants == list(sizes)[:4]
    assert len(list(tmp_path.glob("things-study-*"))) == 4


def test_a_study_never_reports_runs_on_other_data(tmp_path, tiny, coco, photos):
    run_study("tiny", tmp_path / "out", seeds=[0])
    with pytest.raises(CourseError, match="trained on other data"):
        run_study("tiny", tmp_path / "out", coco)
    with pytest.raises(CourseError, match="no labels"):
        run_study("tiny", tmp_path / "other", photos)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("codebook --full", "needs COCO"),
        ("features --full", "in neither paper"),
        ("objectives --set model.objectives.flow=1", "undo what the study objectives varies"),
        ("codebook --set steps=5 model.top_down.codes=4", "undo what the study codebook varies"),
    ],
)
def test_a_study_that_cannot_be_run_says_why(tmp_path, words, message):
    result = CliRunner().invoke(app, ["study", *words.split(), "--out", str(tmp_path / "out")])
    assert message in str(result.exception) and not (tmp_path / "out").exists()
