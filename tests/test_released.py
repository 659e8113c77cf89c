"""Runs that release 0.1.0 wrote, and the imports that its docs show."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest
from support import ROOT, Recorder

from course_lib.models import ImageModel
from course_lib.training import RunFolder, load_model, train

RELEASED = ROOT / "tests" / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
# Two restarts of `photos-quick` tie but for rounding, so every CPU must use the same kernels.
SAME_KERNELS = {
    "MKL_CBWR": "COMPATIBLE",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
SCORE = """
import json, sys
from course_lib.training import evaluate
print(json.dumps({run: evaluate(run, device="cpu").as_json() for run in sys.argv[1:]}))
"""


@pytest.fixture(params=EXPECTED)
def run(request, tmp_path):
    return RunFolder(shutil.copytree(RELEASED / request.param, tmp_path / request.param))


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = shutil.copytree(RELEASED, tmp_path_factory.mktemp("scored"), dirs_exist_ok=True)
    command = [sys.executable, "-c", SCORE, *EXPECTED]
    return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | SAME_KERNELS))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_scores_the_same(scored, name):
    expected, scores = EXPECTED[name]["scores"], scored[name]
    assert scores["protocol"] == expected["protocol"] and scores["step"] == 3
    assert scores["baselines"].keys() == expected["baselines"].keys()
    for ours, theirs in (
        (scores, expected),
        *((scores["baselines"][name], each) for name, each in expected["baselines"].items()),
    ):
        for metric in ("fg_ari", "mbo", "miou"):
            assert ours[metric] == pytest.approx(theirs[metric], abs=2e-3)


def test_a_run_resumes_with_the_same_losses(run):
    train(run.recipe(), run.path, None, "cpu", recorder := Recorder())
    assert "Resuming after step 3." in recorder.lines
    losses = [record["loss"] for record in run.history()]
    assert losses == pytest.approx(EXPECTED[run.path.name]["losses"], rel=1e-4)


def test_a_seed_gives_the_same_run_as_it_did(run, tmp_path):
    history = train(run.recipe(), tmp_path / "again", None, "cpu").history()
    losses = [record["loss"] for record in history]
    assert losses == pytest.approx(EXPECTED[run.path.name]["losses"], rel=1e-4)


def test_a_run_that_records_no_class_takes_the_one_that_is_given():
    class Mine(ImageModel):
        pass

    assert type(load_model(RELEASED / "shapes-quick", build=Mine)) is Mine


@pytest.mark.parametrize(
    "path",
    [
        "data.scenes.Scenes",
        "errors.CourseError",
        *(f"metrics.{name}" for name in ("fg_ari", "mbo", "miou")),
        "models.image.ImageModel",
        "models.video.VideoModel",
        "training.evaluation.evaluate",
        "training.hardware.Hardware",
        *(f"training.inference.{name}" for name in ("label_maps", "segment")),
        "training.loading.load_model",
        "training.loop.train",
        "training.monitor.TerminalMonitor",
        "training.recipes.get_recipe",
        *(f"training.sources.{name}" for name in ("example_source", "first_images")),
        "viz.live.NotebookMonitor",
    ],
)
def test_a_documented_name_is_defined_where_it_was(path):
    module, _, name = f"course_lib.{path}".rpartition(".")
    assert getattr(import_module(module), name).__module__ == module
