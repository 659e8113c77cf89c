"""The training notebooks with other parameters than their defaults, which nbval runs."""

import json

import papermill
import pytest
from support import ROOT, TINY_CLIPS, TINY_PIXELS, TINY_VIT, arguments

from course_lib.training.run_folder import RunFolder

VIDEOS = ROOT / "notebooks" / "12_train_videos.ipynb"
IMAGES = ROOT / "notebooks" / "11_train_images.ipynb"


def execute(tmp_path, path=IMAGES, **parameters):
    notebook = papermill.execute_notebook(path, None, parameters, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    return json.dumps(outputs)


@pytest.mark.slow
def test_it_trains_on_photos_and_scores_on_coco(tmp_path, photos, coco):
    folders = {"data": str(photos), "eval_data": str(coco), "output": "run"}
    shown = execute(tmp_path, recipe="photos-quick", overrides=TINY_VIT, **folders)
    assert RunFolder(tmp_path / "run").step() == 6
    assert "3 images of coco/val2017" in shown and "k-means" in shown


@pytest.mark.slow
def test_it_says_so_when_there_are_no_labels_and_no_codes(tmp_path, photos):
    overrides = " ".join(arguments(TINY_PIXELS))
    shown = execute(tmp_path, recipe="shapes-quick", data=str(photos), overrides=overrides)
    assert RunFolder(tmp_path / "runs" / "shapes-quick").step() == 6
    assert "no labels" in shown and "no codebook" in shown


@pytest.mark.slow
def test_the_video_notebook_trains_and_scores_on_davis(tmp_path, davis):
    shown = execute(tmp_path, VIDEOS, data=str(davis), overrides=" ".join(arguments(TINY_CLIPS)))
    assert RunFolder(tmp_path / "runs" / "clips-quick").step() == 6
    assert "2 whole videos of davis/val" in shown and "image/gif" in shown
