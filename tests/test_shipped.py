"""The checkpoints that come with the course."""

import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from support import SHARED, needs_shared, tiny_pixels

from course_lib.errors import CourseError
from course_lib.lesson import run_backbone, scene_batch, score, shipped_model
from course_lib.training.evaluation import evaluate
from course_lib.training.loop import train
from course_lib.training.run_folder import SHIPPED, WEIGHTS, RunFolder

LONG = ["dinosaur-long", "slots-long", "topdown-long", "videosaur-long"]
TRAFFIC = ["traffic-reconstruction", "traffic-similarity"]
NAMES = sorted(["clips", "photos", "shapes", "things", "videos", *LONG, *TRAFFIC])


def test_they_are_small():
    assert sorted(folder.name for folder in SHIPPED.iterdir()) == NAMES
    assert sum(file.stat().st_size for file in SHIPPED.glob("*/*")) < 25e6


@pytest.mark.parametrize("name", NAMES)
def test_each_loads_every_stored_weight_and_has_its_scores(name, monkeypatch):
    monkeypatch.setenv("COURSE_SIZE", "smoke")
    run = RunFolder.find(name)
    loaded, stored = shipped_model(name).state_dict(), load_file(run.path / WEIGHTS)
    trained = {key for key in loaded if not key.startswith("backbone.")}
    assert trained == set(stored)
    assert all(torch.equal(loaded[key], stored[key].to(loaded[key].dtype)) for key in stored)
    assert run.scores()["step"] == run.step() == run.recipe().steps == run.history()[-1]["step"]
    assert run.data() is None or not run.data().is_absolute()


def test_shapes_scores_what_it_says():
    model, (images, true, _) = shipped_model("shapes"), scene_batch("shapes", 100, 32)
    masks = model(run_backbone(model, images)).grouped.final.attention
    stored = RunFolder.find("shapes").scores()
    assert score(masks, true)["FG-ARI"] == pytest.approx(100 * stored["fg_ari"], abs=5)


def test_slots_long_draws_sharp_shapes_in_scenes_beyond_those_that_it_was_scored_on():
    images, true, _ = (part[500:] for part in scene_batch("shapes", 700, 32))
    model = shipped_model("slots-long")
    output = model(run_backbone(model, images))
    assert output.losses["reconstruction"] < 0.01
    stored = RunFolder.find("slots-long").scores()
    assert score(output.decoded.masks, true)["FG-ARI"] == pytest.approx(
        100 * stored["fg_ari"], abs=3
    )


def test_a_folder_of_that_name_wins_only_if_it_is_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes").mkdir()
    assert RunFolder.find("shapes").path == SHIPPED / "shapes"
    assert RunFolder.find(tmp_path / "shapes").path == tmp_path / "shapes"
    train(tiny_pixels(), "shapes")
    assert evaluate("shapes").step == 6


def test_photos_asks_for_data_to_be_scored_on():
    with pytest.raises(CourseError, match=r"not here \(COCO photos\); give a dataset"):
        evaluate("photos")


@needs_shared
def test_photos_never_trained_on_what_it_is_scored_on():
    trained = set(map(int, (SHIPPED / "photos" / "coco_ids.txt").read_text().split()))
    assert trained == {int(file.stem) for file in (SHARED / "photos").glob("*.jpg")}
    assert trained.isdisjoint(int(file.stem) for file in (SHARED / "coco/val2017").iterdir())


@pytest.mark.slow
def test_without_a_network_it_says_what_is_needed_and_how_to_get_it(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "course_lib.cli", "evaluate", "things"]
    result = subprocess.run(command, env=os.environ | offline, capture_output=True, text=True)
    assert "hf download timm/vit_small_patch14_dinov2.lvd142m" in result.stderr
    assert result.returncode == 1 and "Traceback" not in result.stderr
