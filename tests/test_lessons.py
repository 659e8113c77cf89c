"""What the lessons share, and the form that each must keep. nbval runs their cells."""

import csv
import re
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress
from importlib.metadata import version

import nbformat
import numpy as np
import pytest
import torch
from colab_cell import cell_source
from hypothesis import given, strategies as st
from IPython.display import DisplayHandle
from matplotlib.figure import Figure
from PIL import Image
from support import LESSONS, ROOT, SOLUTIONS

from course_lib.errors import CourseError
from course_lib.lesson import (
    MEDIA,
    STRICT,
    claim,
    clip_batch,
    fit,
    real_photos,
    real_video,
    scene_batch,
    score,
    sized,
)
from course_lib.training import Evaluation
from course_lib.viz.live import NotebookMonitor
from course_lib.viz.own_files import photos_and_videos
from course_lib.viz.pictures import heat, marked, overlay
from course_lib.viz.results import show_scores, show_table
from course_lib.viz.upload import Receiver
from course_lib.viz.widgets import explorer

TINY = Image.new("RGB", (8, 8))  # stands in for a figure, which takes long to draw
PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs").glob("*.md"),
    *(ROOT / "notebooks").glob("*.ipynb"),
    *SOLUTIONS,
]


def has_figure(cell):
    kinds = [kind for output in cell.get("outputs", []) for kind in output.get("data", {})]
    return any(kind.startswith("image/") for kind in kinds)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_has_its_parts_and_its_stored_outputs(lesson):
    cells = nbformat.read(lesson, 4).cells
    text = "\n".join(cell.source for cell in cells)
    for part in (
        "*You need:*",
        "*Time:*",
        "diagram(",
        "explore(",
        "claim(",
        "## Recap",
        "<details>",
    ):
        assert part in text
    assert sum(map(has_figure, cells)) >= 6 and lesson.stat().st_size < 1.5e6
    assert "widget-view" not in lesson.read_text(encoding="utf-8")


def test_no_notebook_is_too_large_with_its_outputs():
    assert not [
        path.name for path in ROOT.glob("notebooks/*.ipynb") if path.stat().st_size >= 1.5e6
    ]


@pytest.mark.slow
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_every_cell_can_be_run_again_after_the_whole_lesson(lesson, monkeypatch, tmp_path):
    monkeypatch.setenv("COURSE_SIZE", "smoke")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda _, file, format, **__: TINY.save(file, format))
    cells = [cell.source for cell in nbformat.read(lesson, 4).cells if cell.cell_type == "code"]
    names = {"__name__": "__main__"}
    # Backwards, each cell meets what every later cell has left, and not what an earlier one renews.
    for number, source in [*enumerate(cells), *reversed(list(enumerate(cells)))]:
        exec(compile(source, f"{lesson.name}, code cell {number}", "exec"), names)
    assert len(cells) > 5 and "claim" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))", page.read_text(encoding="utf-8"))
    targets = [target.replace("my_work/", "exercises/") for target in targets]
    assert not [target for target in targets if not (page.parent / target).is_file()]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_no_link_opens_a_blank_assignment_where_work_does_not_count(page):
    assert not re.findall(r"\]\([./]*exercises/", page.read_text(encoding="utf-8"))


def test_a_failed_claim_is_a_note_for_a_learner_and_stops_make_course(monkeypatch, capsys):
    monkeypatch.setenv("COURSE_SIZE", "smoke")
    claim(False, "pigs fly")
    assert sized(100, 2) == 2
    monkeypatch.delenv("COURSE_SIZE")
    claim(True, "pigs walk")
    assert not capsys.readouterr().out
    claim(torch.tensor(False), "pigs fly")
    assert capsys.readouterr().out.startswith("Note: The text says that pigs fly")
    monkeypatch.setenv(STRICT, "1")
    with pytest.raises(AssertionError, match="pigs fly"):
        claim(torch.tensor(False), "pigs fly")
    assert sized(100, 2) == 100


def test_samples_line_up_with_their_labels():
    images, instances, classes = scene_batch("shapes", 3, 32)
    assert torch.equal(images.amax(dim=1) > 0, instances > 0)
    assert torch.equal(classes > 0, instances > 0)
    frames, instances, flow = clip_batch("moving", 1, 56)
    assert frames.shape == (1, 8, 3, 56, 56) and instances.shape == (1, 8, 56, 56)
    assert 0.3 < flow.norm(dim=-1).max() < 1.1


def test_the_real_photos_and_the_video_load_and_each_has_its_credit():
    photos, video = real_photos(28), real_video(28)
    assert len(photos) >= 12 and {photo.shape for photo in photos.values()} == {(3, 28, 28)}
    assert video.shape[1:] == (3, 28, 28) and not torch.equal(video[0], video[-1])
    with (MEDIA / "credits.csv").open(encoding="utf-8") as file:
        credited = {row["file"] for row in csv.DictReader(file) if row["author"] and row["licence"]}
    assert credited == {path.name for path in MEDIA.iterdir()} - {"credits.csv"}


def test_scenes_can_be_chosen_by_their_number_of_objects():
    images, instances, _ = scene_batch("things", 4, 32, objects=(2, 5), label_size=224)
    assert images.shape[-1] == 32 and {len(ids.unique()) - 1 for ids in instances} <= {2, 5}
    with pytest.raises(CourseError, match="too few scenes"):
        scene_batch("shapes", 1, 32, objects=(9,))


def test_soft_masks_score_as_their_label_maps_do():
    true = torch.randint(4, (2, 3, 5, 5))
    guess = torch.where(torch.rand(true.shape) < 0.3, 0, true)
    soft = torch.nn.functional.one_hot(guess.flatten(2)).mT.float()
    assert score(soft, true) == score(guess, true) != score(true, true)


def test_fit_learns_and_looking_changes_nothing():
    def trained(looks):
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Dropout(0.1))
        inputs, seen = torch.randn(5, 16), {}

        def look(step):
            seen[step] = module.training or module(torch.randn(16)).requires_grad

        losses = fit(module, lambda n: module(inputs[n]).square().mean(), 5, 65, looks and look)
        return losses, seen

    (plain, _), (losses, seen) = trained(None), trained(True)
    assert torch.equal(plain, losses) and losses[-1] < 0.6 * losses[0]
    assert seen == dict.fromkeys([*range(0, 65, 6), 65], False)


@given(st.integers(0, 195))
def test_a_mark_lies_on_its_patch(patch):
    plain = heat(torch.zeros(196))
    rows, columns = np.nonzero((marked(plain, patch) != plain[0, 0]).any(axis=-1))
    assert {(row // 12, column // 12) for row, column in zip(rows, columns, strict=True)} == {
        divmod(patch, 14)
    }


def test_an_overlay_is_white_between_slots_and_nowhere_else():
    slots = torch.tensor([[0, 0, 1, 1]]).repeat(4, 1)
    white = (overlay(torch.zeros(3, 4, 4).byte(), slots) == 1).all(axis=-1)
    assert white.shape == (128, 128) and white[:, 64].all() and white.sum() == 128


def test_a_slider_redraws_and_captions_stay_text():
    def draw(slot=1):
        return {f"<b>{slot}": overlay(torch.zeros(3, 4, 4).byte(), torch.full((4, 4), slot))}

    _, slider, view = explorer("title", draw, slot=range(3)).children
    before = view.value
    slider.value = 2
    assert "&lt;b&gt;1" in before and "&lt;b&gt;2" in view.value
    assert before.split('"')[5] != view.value.split('"')[5]  # the picture itself


def test_a_drawing_that_fails_shows_its_error_in_place_of_the_picture():
    def draw(slot=0):
        return {"a": {0: np.zeros((2, 2, 3)), 1: "<b>"}[slot]}

    _, slider, view = explorer("title", draw, slot=range(3)).children
    for slider.value, error in ((1, "AttributeError"), (2, "KeyError: 2")):
        assert error in view.value and "<img" not in view.value
    slider.value = 0
    assert "<img" in view.value and "Error" not in view.value


@pytest.mark.parametrize("raises", [True, False])
def test_live_curves_outlast_a_stop_and_appear_again_in_the_next_run(monkeypatch, raises):
    outputs = {}

    def display(handle, content, **_):
        outputs[handle] = content

    def update(handle, content, **_):
        if handle in outputs:
            outputs[handle] = content

    def curves_after(steps):
        outputs.clear()  # as running a cell again does
        with suppress(KeyboardInterrupt), monitor.progress("Training", 0, 9, "step") as advance:
            advance(steps)
            keys = ("step", "reconstruction", "step_seconds", "data_seconds")
            monitor.update([dict.fromkeys(keys, steps)], None)
            if raises and steps < 9:
                raise KeyboardInterrupt
        return sum(not isinstance(content, dict) for content in outputs.values())

    monkeypatch.setattr(DisplayHandle, "display", display)
    monkeypatch.setattr(DisplayHandle, "update", update)
    monitor = NotebookMonitor()
    assert [curves_after(steps) for steps in (3, 6, 9)] == [1, 1, 0]


@pytest.fixture
def displayed(monkeypatch):
    shown = {}
    monkeypatch.setattr("course_lib.viz.results.display", lambda bundle, raw: shown.update(bundle))
    return shown


def test_tables_show_spread_and_keep_text_as_text(displayed):
    long = "a long name " * 20 + "<i>"
    show_table({long: {"<i>": long, "mBO": 0.26}, "seeds": [{"mBO": n} for n in (1, 2, 3)]})
    html, text = displayed["text/html"], displayed["text/plain"]
    assert "<i>" not in html and html.count("&lt;i&gt;") == 3 and text.count(long) == 2
    assert "<td>2.0 ± 1.0</td>" in html and "<td>0.3</td>" in html and "nan" not in html.lower()


def test_scores_are_shown_in_percent_in_a_notebook_and_in_a_terminal(displayed):
    protocol = {"masks": "decoder", "unit": "image", "data": "<i>", "mask_size": 32}
    protocol |= {"samples": 3, "samples_without_objects": 0}
    model, kmeans, grid = ({"mbo": n / 8, "fg_ari": n / 3} for n in (3, 2, 1))
    evaluation = Evaluation("<b>", 6, protocol, model, {"grid": grid, "kmeans": kmeans}, [])
    assert [line.split() for line in str(evaluation).splitlines()[:4]] == [
        ["FG-ARI", "mBO"],
        ["<b>", "(decoder", "masks)", "100.0", "37.5"],
        ["k-means", "66.7", "25.0"],
        ["grid", "33.3", "12.5"],
    ]
    show_scores(evaluation)
    html = displayed["text/html"]
    assert "<td>66.7</td>" in html and "of &lt;i&gt;" in html and "<b>" not in html


@pytest.mark.parametrize(
    "path", [*sorted(ROOT.glob("notebooks/*.ipynb")), *SOLUTIONS], ids=lambda p: p.stem
)
def test_every_notebook_starts_with_the_cell_for_colab(path):
    assert nbformat.read(path, 4).cells[0].source == cell_source(), "run `make exercises`"


def test_that_cell_installs_only_on_colab_and_leaves_its_jupyter_alone(monkeypatch):
    calls = []
    monkeypatch.setattr(subprocess, "run", lambda command, check: calls.append(command[3:]))
    exec(cell_source(), {})
    assert not calls
    monkeypatch.setitem(sys.modules, "google.colab", None)
    exec(cell_source(), {"input": lambda prompt: "file:///a; b "})
    assert calls[0][-2:] == ["--no-deps", "git+file:///a; b"]
    assert any(word.startswith("av>=") for word in calls[1]) and "jupyter" not in str(calls)
    assert f"pillow=={version('pillow')}" in calls[1]


def upload(receiver, files):
    """Sends the messages that the browser would."""
    receiver.receive({"names": [name for name, _ in files]})
    for number, (_, content) in enumerate(files):
        for start in range(0, len(content), 999):
            piece = b64encode(content[start : start + 999]).decode()
            receiver.receive({"number": number, "start": start, "piece": piece})
        receiver.receive({"number": number, "size": len(content), "problem": ""})
    return receiver.report


def test_an_upload_stays_in_its_folder_and_replaces_nothing(tmp_path, photos):
    one, two = ((photos / name).read_bytes() for name in ("1.png", "2.png"))
    files = [("../a.png", one), ("C:\\x\\a.png", two), ("a.png", one)]
    report = upload(Receiver(tmp_path / "up"), files)
    assert report == ["Saved a.png.", "Saved a (2).png.", "Saved a.png."]
    assert [path.read_bytes() for path in sorted(tmp_path.glob("up/*"))] == [two, one]


def test_an_upload_that_cannot_be_used_is_refused_by_name(tmp_path, photos):
    files = [("notes.txt", b"x"), ("empty.jpg", b""), ("cut.mp4", b"x" * 2000)]
    for (name, _), sentence in zip(files, upload(Receiver(tmp_path / "up"), files), strict=True):
        assert sentence.startswith(f"Refused {name}: ") and ".incoming" not in sentence
    assert not list(tmp_path.glob("up/*"))
    (sentence,) = upload(Receiver(photos / "1.png"), [("a.png", (photos / "1.png").read_bytes())])
    assert sentence.startswith("Refused a.png: cannot write")


def test_the_next_button_names_the_files_of_an_upload_that_was_cut_short(tmp_path):
    Receiver(tmp_path).receive({"names": ["a.mov", "b.jpg"]})
    assert [line[:20] for line in Receiver(tmp_path).report] == [
        "a.mov did not arrive",
        "b.jpg did not arrive",
    ]
    assert not Receiver(tmp_path).report


def test_files_that_the_notebook_leaves_out_are_named(photos, capsys):
    for name in ("raw.dng", "cut.mp4", ".DS_Store"):
        (photos / name).write_text("x")
    found, videos = photos_and_videos(photos)
    said = capsys.readouterr().out
    assert len(found) == 10 and not videos
    assert "raw.dng" in said and "cut.mp4" in said and "DS_Store" not in said
