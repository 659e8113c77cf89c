"""The work after training that a video recipe may ask for."""

import pytest
import torch
from hypothesis import given, strategies as st
from support import tiny_clips

from course_lib.errors import CourseError
from course_lib.extras import encode_every
from course_lib.training import evaluate, get_recipe, train
from course_lib.training.evaluation import scoring


@given(st.integers(1, 20), st.integers(1, 20))
def test_frames_that_change_steadily_are_interpolated_exactly(step, length):
    frames, seen = torch.arange(float(length)).view(-1, 1, 1), []

    def encode(chosen):
        seen.extend(chosen.flatten().tolist())
        return 2 * chosen, -chosen

    torch.testing.assert_close(encode_every(step, frames, encode), (2 * frames, -frames))
    assert seen == sorted({*range(0, length, step), length - 1})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tiny_clips(data__cache=False), tmp_path_factory.mktemp("run")).path


@pytest.mark.parametrize(
    ("key", "value"), [("follow_edges", True), ("frame_step", 3), ("image_size", 64)]
)
def test_k_means_is_given_the_same_work_and_the_protocol_says_so(run, monkeypatch, key, value):
    monkeypatch.setattr(scoring, "DRAWS", 1)
    plain, changed = evaluate(run), evaluate(run, overrides={f"evaluation.{key}": value})
    assert changed.protocol[key] == value and key not in plain.protocol
    assert changed.model != plain.model
    assert changed.baselines["kmeans"] != plain.baselines["kmeans"]
    assert changed.baselines["grid"] == plain.baselines["grid"]


def test_a_finer_grid_is_refused_where_the_model_has_an_output_for_each_patch():
    with pytest.raises(CourseError, match=r"evaluation\.image_size needs model\.objectives"):
        get_recipe("videosaur-mini", "evaluation.image_size=448")
