import json
import subprocess
import sys

import pytest
from support import TINY_PIXELS, arguments

from course_lib import cli
from course_lib.training.recipes import CATALOGUE, get_recipe
from course_lib.training.run_folder import RunFolder


@pytest.fixture
def course(monkeypatch, capsys, tmp_path):
    """Runs the command, and returns its exit code (or error message) and standard output."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["course", *words])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr().out

    return run


def test_train_then_evaluate(course):
    settings = ["--set", *arguments(TINY_PIXELS), "--set", "seed=3"]
    assert course("train", "shapes-quick", "--out", "run", *settings)[0] == 0
    code, output = course("evaluate", "run", "--json")
    result = json.loads(output)
    assert code == 0 and result["step"] == 6 and result["protocol"]["samples"] == 6
    for scores in (result, result["baselines"]["grid"], result["baselines"]["kmeans"]):
        assert all(-1 <= scores[key] <= 1 for key in ("fg_ari", "mbo", "miou", "mbo_class"))
    assert f"{100 * result['mbo']:.1f}" in course("evaluate", "run")[1].splitlines()[1]


@pytest.mark.parametrize("start", [["--set", "seed=3"], ["--set=seed=3"]])
def test_settings_end_at_the_first_word_that_is_none(course, start):
    assert course("train", *start, *arguments(TINY_PIXELS), "shapes-quick", "--out", "a=b")[0] == 0
    assert RunFolder("a=b").recipe() == get_recipe("shapes-quick", TINY_PIXELS | {"seed": 3})


def test_recipes_lists_names_and_settings_that_can_be_given_back(course):
    assert all(name in course("recipes")[1] for name in CATALOGUE)
    settings = course("recipes", "shapes-quick")[1]
    assert get_recipe("topdown-coco", settings) == get_recipe("shapes-quick")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train shape-quick --out run", "unknown recipe 'shape-quick'; did you mean shapes-quick?"),
        ("train shapes-quick --out run --set stepz=1", "unknown key 'stepz'"),
        ("train shapes-quick --out run --data nowhere", "folder nowhere does not exist"),
        ("train shapes-quick --out run --data .", "holds no images"),
        ("train shapes-quick --out run --device tpu", "no device 'tpu'"),
        ("train topdown-coco --out run", "give its folder"),
        ("evaluate nowhere", "nowhere is not a run"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing_behind(course, tmp_path, command, message):
    error, _ = course(*command.split())
    assert message in error and "\n" not in error
    assert not list(tmp_path.iterdir())


def test_the_command_starts_without_torch():
    script = "import sys, course_lib.cli; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
