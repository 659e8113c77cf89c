"""Starting from another run's weights, and giving a finished run more steps."""

import shutil

import pytest
import torch
from support import Recorder, tiny_clips, tiny_pixels, tiny_vit

from course_lib.data.scenes import Scenes
from course_lib.errors import CourseError
from course_lib.studies import collect_runs
from course_lib.training import evaluate, stored_scores, train
from course_lib.training.run_folder import RESUME, WEIGHTS


@pytest.mark.parametrize("tiny", [tiny_pixels, tiny_vit, tiny_clips])
def test_at_a_rate_of_zero_every_weight_and_score_is_kept(tmp_path, tiny):
    first = train(tiny(), tmp_path / "first")
    frozen = tiny(optimiser__learning_rate=0, seed=1, data__train_scenes=5)
    second = train(frozen, tmp_path / "second", start=first.path)
    torch.testing.assert_close(second.weights(), first.weights(), rtol=0, atol=0)
    assert evaluate(second.path).model == evaluate(first.path).model


def test_it_resumes_without_the_run_that_it_started_from(tmp_path):
    first = train(tiny_vit(), tmp_path / "first")
    whole = train(tiny_vit(seed=1), tmp_path / "whole", start=first.path)
    assert whole.history()[0]["reconstruction"] < first.history()[0]["reconstruction"]
    for name in ("saved", "unsaved"):
        with pytest.raises(KeyboardInterrupt):
            train(tiny_vit(seed=1), tmp_path / name, None, None, Recorder(3), start=first.path)
    for file in (RESUME, WEIGHTS):
        (tmp_path / "unsaved" / file).unlink()
    shutil.rmtree(first.path)
    for name in ("saved", "unsaved"):
        resumed = train(tiny_vit(seed=1), tmp_path / name)
        torch.testing.assert_close(resumed.weights(), whole.weights(), rtol=0, atol=0)


def test_a_start_that_does_not_fit_is_refused(tmp_path):
    first, other = (train(tiny_pixels(seed=n), tmp_path / str(n)) for n in (0, 1))
    second = train(tiny_pixels(), tmp_path / "second", start=first.path)
    for recipe, output, start, message in (
        (tiny_pixels(), second.path, other.path, "did not start from"),
        (tiny_pixels(), first.path, other.path, "did not start from"),
        (tiny_pixels(model__slots__width=32), tmp_path / "new", first.path, "does not fit"),
        (tiny_clips(), tmp_path / "new", first.path, "a model for images"),
        (tiny_pixels(), tmp_path / "new", tmp_path / "nowhere", "is not a run"),
    ):
        with pytest.raises(CourseError, match=message):
            train(recipe, output, start=start)
    assert not (tmp_path / "new").exists()


def test_it_is_not_scored_on_what_any_earlier_run_trained_on(tmp_path):
    scenes, start = Scenes("shapes", "validation", 9), None
    for first in (0, 2, 4):
        images = [scenes.image(first), scenes.image(first + 1)]
        start = train(tiny_pixels(), tmp_path / str(first), images, start=start).path
    protocol = evaluate(start, scenes).protocol
    assert protocol["samples"] == 3 and protocol["samples_trained_on"] == 6


def test_it_is_no_further_seed_of_its_recipe(tmp_path):
    first = train(tiny_pixels(), tmp_path / "runs" / "first")
    train(tiny_pixels(seed=1), tmp_path / "runs" / "second", start=first.path)
    collected = collect_runs(tmp_path / "runs")
    assert list(map(len, collected.groups())) == [1, 1] and not collected.left_out


def test_a_finished_run_takes_more_steps_as_if_it_had_never_stopped(tmp_path):
    short, long = (tiny_vit(optimiser__half_life=5, steps=steps) for steps in (4, 7))
    run = train(short, tmp_path / "run")
    assert stored_scores(run)["step"] == 4
    train(long, run.path)
    expected = train(long, tmp_path / "whole").weights()
    torch.testing.assert_close(run.weights(), expected, rtol=0, atol=0)
    assert run.recipe() == long and stored_scores(run)["step"] == 7
    with pytest.raises(CourseError, match="steps is 7, not 4"):
        train(short, run.path)


def test_a_run_without_its_optimisers_state_is_left_whole(tmp_path):
    run = train(tiny_pixels(), tmp_path / "run")
    (run.path / RESUME).unlink()
    with pytest.raises(CourseError, match="A new run can start from it"):
        train(tiny_pixels(steps=9), run.path)
    assert run.is_finished()
