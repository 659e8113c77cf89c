"""The training notebooks with other parameters than their defaults, which nbval runs."""

import json
import re
import shutil
from functools import partial
from textwrap import dedent

import formats
import nbformat
import papermill
import pytest
import torch
from support import ROOT, TINY_CLIPS, TINY_PIXELS, TINY_VIT, arguments, tiny_clips, tiny_pixels
from test_video_data import write_video

from course_lib.lesson import offer_gpu_recipe
from course_lib.studies.tables import STORED, read_study
from course_lib.training.loop import train
from course_lib.training.recipes import get_recipe
from course_lib.training.recipes.papers import PAPER_RECIPES, dataset_of
from course_lib.training.run_folder import RunFolder

VIDEOS = ROOT / "notebooks" / "12_train_videos.ipynb"
ABLATIONS = ROOT / "notebooks" / "13_evaluation_and_ablations.ipynb"
OWN_FILES = ROOT / "notebooks" / "14_your_photos_and_videos.ipynb"
IMAGES = ROOT / "notebooks" / "11_train_images.ipynb"


def execute(tmp_path, path=IMAGES, **parameters):
    notebook = papermill.execute_notebook(path, None, parameters, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    return json.dumps(outputs)


@pytest.fixture
def run_here(tmp_path, monkeypatch, capsys):
    """Runs a notebook's cells in this process, which saves a kernel's start, and gives its text."""

    def run(path=IMAGES, **parameters):
        monkeypatch.chdir(tmp_path)
        names = {"__name__": "__main__"}
        for cell in nbformat.read(path, 4).cells:
            if cell.cell_type == "code":
                exec(cell.source, names)
                names |= parameters if "parameters" in cell.metadata.get("tags", ()) else {}
        return capsys.readouterr().out

    return run


@pytest.mark.slow
def test_it_trains_on_photos_and_scores_on_coco(tmp_path, photos, coco):
    folders = {"data": str(photos), "eval_data": str(coco), "output": "run"}
    shown = execute(tmp_path, recipe="photos-quick", overrides=TINY_VIT, **folders)
    assert RunFolder(tmp_path / "run").step() == 6
    assert "3 images of coco/val2017" in shown and "k-means" in shown


@pytest.mark.slow
def test_it_says_so_when_there_are_no_labels_and_no_codes(tmp_path, photos):
    overrides = " ".join(arguments(TINY_PIXELS))
    shown = execute(tmp_path, recipe="slots-mini", data=str(photos), overrides=overrides)
    assert RunFolder(tmp_path / "runs" / "slots-mini").step() == 6
    assert "no labels" in shown and "no codebook" in shown


@pytest.mark.slow
def test_the_video_notebook_trains_and_scores_on_davis(tmp_path, davis):
    overrides = " ".join(arguments(TINY_CLIPS))
    shown = execute(tmp_path, VIDEOS, recipe="clips-quick", data=str(davis), overrides=overrides)
    assert RunFolder(tmp_path / "runs" / "clips-quick").step() == 6
    assert "2 whole videos of davis/val" in shown and "image/gif" in shown


@pytest.mark.slow
@pytest.mark.parametrize(("notebook", "tiny"), [(IMAGES, tiny_pixels), (VIDEOS, tiny_clips)])
def test_it_fine_tunes_a_run_scores_it_otherwise_and_exports(tmp_path, notebook, tiny):
    first = train(tiny(), tmp_path / "first")
    options = {"eval_overrides": "data.validation_scenes=1", "export_to": "arrays"}
    shown = execute(tmp_path, notebook, recipe="first", overrides="steps=3", **options)
    tuned = RunFolder(tmp_path / "runs" / "first-tuned")
    assert tuned.step() == 3 and tuned.start().recipe() == first.recipe()
    assert "Step 3, on 1 " in shown and (tmp_path / "arrays" / "slots.npy").exists()


@pytest.mark.parametrize("name", ["things-study", "clips-quick", "topdown-coco"])
def test_a_small_recipe_is_offered_a_larger_one_only_beside_a_gpu(monkeypatch, capsys, name):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "T4")
    for has_gpu in (False, True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda has_gpu=has_gpu: has_gpu)
        offer_gpu_recipe(recipe := get_recipe(name))
        offered = re.findall(r'recipe = "(.*?)"', capsys.readouterr().out)
        expected = [recipe.medium] if has_gpu and name != "topdown-coco" else []
        assert [get_recipe(each).medium for each in offered] == expected


# The backbone and the widths shrink. Slots, codes, objectives, views and the protocol stay.
SHRUNK = "steps=2 optimiser.batch_size=2 model.image_size=48 precision=fp32"
RANDOM_VIT = "model.encoder.name=test_vit model.encoder.pretrained=false model.decoder.width=32"
WRITERS = {
    "voc": formats.voc,
    "movi-c": formats.movi,
    "movi-e": partial(formats.movi, name="movi_e"),
    "clevr6": formats.clevr,
    "ytvis": formats.ytvis,
}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", PAPER_RECIPES, ids=lambda recipe: recipe.name)
def test_a_papers_recipe_trains_and_is_scored_on_its_datasets_own_files(
    tmp_path, run_here, coco, recipe
):
    dataset = dataset_of(recipe)
    data = coco if dataset == "coco" else WRITERS[dataset](tmp_path / dataset)
    overrides = SHRUNK if dataset == "clevr6" else f"{SHRUNK} {RANDOM_VIT}"
    notebook = IMAGES if recipe.medium == "image" else VIDEOS
    shown = run_here(notebook, recipe=recipe.name, data=str(data), overrides=overrides)
    assert RunFolder(tmp_path / "runs" / recipe.name).step() == 2
    assert f"{recipe.name} (decoder masks)" in shown and "k-means" in shown


@pytest.mark.slow
def test_the_notebook_trains_in_two_processes(tmp_path):
    shown = execute(tmp_path, overrides=TINY_VIT, processes=2, accumulate=2)
    assert "in 2 processes" in shown and "Step 6, on 6 images" in shown


@pytest.mark.slow
def test_the_ablations_notebook_runs_a_full_study_and_tables_its_runs(tmp_path, coco):
    options = {"full": True, "data": str(coco), "overrides": f"{SHRUNK} {RANDOM_VIT}", "seeds": 2}
    shown = execute(tmp_path, ABLATIONS, study="iterations", **options)
    assert len(read_study("iterations", tmp_path / "runs" / "studies", full=True).runs) == 6
    assert "3 images of coco/val2017" in shown and "model.slots.iterations=6" in shown


@pytest.mark.slow
def test_the_notebook_for_ones_own_files_names_a_bad_one_and_trains(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("COURSE_SIZE", "smoke")
    shutil.copytree(photos, mine := tmp_path / "mine")
    write_video(mine / "walk.mp4", 5)
    (mine / "broken.jpg").write_text("x")
    shown = execute(tmp_path, OWN_FILES, files="mine", train_on=str(photos), video_run="clips")
    assert "broken.jpg: not an image" in shown and "photos-quick: 10 images" in shown
    assert "stand in" not in shown and (tmp_path / "segmented" / "9.mask.png").exists()
    assert len(list((tmp_path / "segmented" / "walk").glob("*.mask.png"))) == 5


@pytest.mark.slow
def test_its_training_cell_runs_again_after_a_photo_is_added(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("COURSE_SIZE", "smoke")
    notebook = nbformat.read(OWN_FILES, 4)
    (training,) = (cell.source for cell in notebook.cells if " = at_course_size(" in cell.source)
    keep_runs = """
        shrink = at_course_size
        at_course_size = lambda recipe, folder: (shrink(recipe, folder)[0], folder)
        train_on = "photos"
    """
    add_photo = '_ = Path("later.png").rename("photos/later.png")'
    (photos / "9.png").rename(tmp_path / "later.png")
    sources = (dedent(keep_runs), training, add_photo, training, training)
    notebook.cells += map(nbformat.v4.new_code_cell, sources)
    nbformat.write(notebook, tmp_path / "again.ipynb")
    shown = execute(tmp_path, tmp_path / "again.ipynb")
    assert "9 images" in shown and "10 images" in shown and "has finished" in shown
    assert [RunFolder(run).step() for run in tmp_path.glob("runs/*")] == [3, 3]
    assert "the course's photos stand in" in shown and "the course's stands in" in shown


@pytest.mark.slow
def test_the_ablations_notebook_finds_what_the_commands_made(tmp_path):
    train(tiny_pixels(), tmp_path / "runs" / "shapes")
    shutil.copytree(STORED, tmp_path / "runs" / "studies")
    (tmp_path / "notebooks").mkdir()
    shown = execute(tmp_path / "notebooks", ABLATIONS)
    yours = shown.split("come with the course")[0]
    assert "steps=6" in yours and "steps=8000" not in yours and "(Your runs)" in shown
