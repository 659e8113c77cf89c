"""The notebooks in JupyterLab, in a real browser."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from urllib.error import URLError
from urllib.request import urlopen

import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from support import LESSONS, ROOT, SOLUTIONS
from test_video_data import write_video

pytestmark = pytest.mark.slow
expect.set_options(timeout=180_000)


@pytest.fixture
def lab(tmp_path):
    """`make lab` on a copy of the notebooks. Yields the address that it would open."""
    if not (ROOT / ".venv" / "installed").exists():
        pytest.skip("this checkout was not set up by make")
    shutil.copytree(
        ROOT / "notebooks", tmp_path / "notebooks", ignore=shutil.ignore_patterns("runs")
    )
    shutil.copy(ROOT / "Makefile", tmp_path)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = (
        f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --IdentityProvider.token=test"
    )
    options += " --LabApp.news_url=None --LabApp.extension_manager=readonly"
    options += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    folders = ("JUPYTER_DATA_DIR", "JUPYTERLAB_WORKSPACES_DIR", "JUPYTERLAB_SETTINGS_DIR")
    environment = {name: str(tmp_path / name) for name in folders} | {"COURSE_SIZE": "smoke"}
    paths = os.environ["PATH"].split(os.pathsep)  # as in a terminal with no environment activated
    environment["PATH"] = os.pathsep.join(p for p in paths if not shutil.which("course", path=p))
    command = ["make", "lab", "READY=", f"BIN={ROOT}/.venv/bin", f"LAB_ARGS={options}"]
    server = subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | environment, start_new_session=True
    )
    try:
        for _ in range(240):
            try:
                urlopen(f"http://127.0.0.1:{port}/api").close()
                break
            except URLError:
                time.sleep(0.25)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


@pytest.fixture
def page():
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.set_viewport_size({"width": 1300, "height": 16000})  # cells are drawn only in view
        yield page


def choose(page, menu, item):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()


def run_all_cells(page):
    expect(page.get_by_text("| Idle")).to_be_visible()
    choose(page, "Run", "Run All Cells")


def open_and_run(lab, page, path, *sources):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    cells = list(map(nbformat.v4.new_code_cell, sources))
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), path)
    page.goto(f"{lab}/lab/tree/{path.name}?token=test")
    run_all_cells(page)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_every_slider_of_a_lesson_redraws(lab, page, lesson):
    # `make lab` opens the first lesson by itself.
    path = "/" if lesson == LESSONS[0] else f"/lab/tree/notebooks/{lesson.name}"
    page.goto(f"{lab}{path}?token=test")
    expect(page.get_by_role("heading", name=f"{lesson.name[:2]} ·")).to_be_visible()
    run_all_cells(page)
    view = page.locator(".widget-html-content:has(figure)")
    expect(view).to_be_visible()
    # The kernel is also idle for a moment between two cells, and sliders wait for the last cell.
    expect(page.locator(".jp-InputPrompt", has_text="[*]")).to_have_count(0)

    handles = page.locator(".widget-slider .noUi-handle").all()
    assert handles
    for handle in handles:
        before = view.inner_html()
        handle.focus()
        for key in ["ArrowRight"] * 2 + ["ArrowLeft"] * 4:  # one step may leave a picture as it is
            page.keyboard.press(key)
            deadline = time.monotonic() + 3
            while view.inner_html() == before and time.monotonic() < deadline:
                page.wait_for_timeout(20)
            if view.inner_html() != before:
                break
        assert view.inner_html() != before
    assert not page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count()


def test_the_training_notebook_runs(lab, page):
    page.goto(f"{lab}/lab/tree/notebooks/11_train_images.ipynb?token=test")
    expect(page.get_by_role("heading", name="Train an image model")).to_be_visible()
    run_all_cells(page)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs.get_by_text("Step 3, on 8 images of things")).to_be_visible()
    expect(outputs.locator("img")).to_have_count(5)


def test_a_check_tells_right_wrong_and_unanswered_apart(lab, page, tmp_path):
    notebook = nbformat.read(SOLUTIONS[1], 4)
    answers = [c for c in notebook.cells if c.metadata.get("nbgrader", {}).get("solution")]
    answers[0].source = answers[0].source.replace("softmax(dim=1)", "softmax(dim=2)")
    answers[1].source = answers[1].source.replace("# BEGIN SOLUTION", "raise NotImplementedError")
    for cell in notebook.cells:
        cell.metadata.tags = ["raises-exception"]  # or else the run would stop at the first
    nbformat.write(notebook, tmp_path / "mine.ipynb")
    page.goto(f"{lab}/lab/tree/mine.ipynb?token=test")
    run_all_cells(page)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs.get_by_text("is right").first).to_be_visible()
    expect(outputs.get_by_text("the slots don't compete").first).to_be_visible()
    expect(outputs.get_by_text("is not answered yet").first).to_be_visible()
    assert outputs.locator("img").count() and not outputs.get_by_text("Traceback").count()


def test_files_from_a_phone_arrive_or_are_refused_by_name(lab, page, tmp_path):
    (phone := tmp_path / "phone").mkdir()
    for seed, name in enumerate(("<b>mine.jpg", "IMG 2.jpg")):
        noise = np.random.default_rng(seed).integers(256, size=(1500, 2000, 3), dtype=np.uint8)
        Image.fromarray(noise).save(phone / name, quality=98)
    write_video(phone / "walk.mp4", 5)
    with (phone / "walk.mp4").open("ab") as video:  # padding, in a box that players skip
        video.write((size := 12 << 20).to_bytes(4) + b"free" + bytes(size - 8))
    sent = {file.name: file.read_bytes() for file in phone.iterdir()}
    (phone / "notes.txt").write_text("x")

    page.goto(f"{lab}/lab/tree/notebooks/14_your_photos_and_videos.ipynb?token=test")
    run_all_cells(page)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs.get_by_text("to a folder of photos, and run")).to_be_visible()
    expect(outputs.get_by_text("course's photos stand in")).to_be_visible(timeout=1000)
    with page.expect_file_chooser() as chooser:
        outputs.get_by_role("button", name="Upload").click()
    chooser.value.set_files(sorted(phone.iterdir()))
    for sentence in ("Saved <b>mine.jpg", "Refused notes.txt", "Saved walk.mp4"):
        expect(outputs.get_by_text(sentence)).to_be_visible()
    assert {f.name: f.read_bytes() for f in tmp_path.glob("notebooks/uploads/*")} == sent

    run_all_cells(page)
    expect(outputs.get_by_text("<b>mine: masks (1500, 2000)")).to_be_visible()
    expect(outputs.get_by_text("overlays of 3 of your files")).to_be_visible()
    assert (tmp_path / "notebooks" / "segmented" / "IMG 2.mask.png").exists()
    assert "stand in" not in "".join(outputs.all_inner_texts())
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.locator(".widget-slider .noUi-handle").nth(1).focus()
    page.keyboard.press("ArrowRight")
    expect(outputs.get_by_text("5 slots")).to_be_visible()


def test_the_command_is_found_in_the_terminal(lab, page, tmp_path):
    page.goto(f"{lab}/lab?token=test")
    page.locator(".jp-LauncherCard", has_text="Terminal").click()
    page.locator(".xterm-screen").click()
    page.wait_for_timeout(2000)  # what is typed before the terminal connects is lost
    page.keyboard.type("course recipes > said 2>&1; mv said answer\n")
    deadline = time.monotonic() + 60
    while not (tmp_path / "answer").exists() and time.monotonic() < deadline:
        page.wait_for_timeout(100)
    assert "shapes-quick" in (tmp_path / "answer").read_text()


FRAGILE_WIDGET = """
import numpy as np
from course_lib.viz.widgets import explore
explore("Fragile", lambda n=0: {"grey": np.full((9, 9, 3), 0.5 / (1 - n))}, n=range(2))
"""


def test_a_widget_shows_its_error_and_without_a_kernel_its_still(lab, page, tmp_path):
    open_and_run(lab, page, path := tmp_path / "widget.ipynb", FRAGILE_WIDGET)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs.get_by_text("grey")).to_be_visible()
    expect(page.get_by_text("| Idle")).to_be_visible()
    expect(outputs.locator("img:visible")).to_have_count(1)
    page.locator(".widget-slider .noUi-handle").focus()
    page.keyboard.press("ArrowRight")
    expect(outputs.get_by_text("ZeroDivisionError")).to_be_visible(timeout=20_000)
    expect(outputs.locator("img:visible")).to_have_count(0)

    choose(page, "File", "Save Notebook")
    while "widget-view" not in path.read_text():
        page.wait_for_timeout(100)
    choose(page, "Kernel", "Shut Down Kernel")
    expect(page.get_by_text("No Kernel").first).to_be_visible()
    page.reload()
    expect(outputs.get_by_text("model not found")).to_be_attached()
    expect(outputs.get_by_text("model not found")).to_be_hidden(timeout=1000)
    expect(outputs.get_by_role("img", name="Fragile")).to_be_visible()


def test_the_capstone_link_opens_the_learners_own_copy(lab, page, tmp_path):
    shutil.copytree(ROOT / "exercises", tmp_path / "my_work")
    page.goto(f"{lab}/?token=test")
    page.get_by_role("link", name="capstone").click()
    expect(page).to_have_url(re.compile("my_work/11_capstone"), timeout=20_000)


LONG_RUN = """
from course_lib.training.loop import train
from course_lib.training.recipes import get_recipe
from course_lib.viz.live import NotebookMonitor
recipe = get_recipe("shapes-quick", "steps=5000 data.train_scenes=8 optimiser.batch_size=2")
monitor = globals().get("monitor") or NotebookMonitor()
train(recipe, "run", monitor=monitor)
"""


def test_live_curves_stay_after_an_interrupt_and_come_back_on_resuming(lab, page, tmp_path):
    open_and_run(lab, page, tmp_path / "long.ipynb", LONG_RUN)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs.locator("img")).to_have_count(2)
    choose(page, "Kernel", "Interrupt Kernel")
    expect(outputs.get_by_text("Stopped and saved after step").first).to_be_visible()
    expect(page.get_by_text("| Idle")).to_be_visible()
    expect(outputs.locator("img")).to_have_count(2, timeout=1000)
    run_all_cells(page)
    expect(outputs.get_by_text("Resuming after step")).to_be_visible()
    expect(outputs.locator("img")).to_have_count(2)
    choose(page, "Kernel", "Interrupt Kernel")
