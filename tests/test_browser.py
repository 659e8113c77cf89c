"""The notebooks in JupyterLab, in a real browser."""

import os
import shutil
import signal
import socket
import subprocess
import time
from urllib.error import URLError
from urllib.request import urlopen

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright
from support import LESSONS, ROOT, SOLUTIONS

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


def run_all_cells(page):
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_every_slider_of_a_lesson_redraws(lab, page, lesson):
    # `make lab` opens the first lesson by itself.
    path = "/" if lesson == LESSONS[0] else f"/lab/tree/notebooks/{lesson.name}"
    page.goto(f"{lab}{path}?token=test")
    expect(page.get_by_role("heading", name=f"{lesson.name[:2]} ·")).to_be_visible()
    run_all_cells(page)
    view = page.locator(".widget-html-content:has(figure)")
    expect(view).to_be_visible()
    expect(page.get_by_text("| Idle")).to_be_visible()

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


def test_an_uploaded_photo_is_segmented(lab, page, photos):
    page.goto(f"{lab}/lab/tree/notebooks/14_your_photos_and_videos.ipynb?token=test")
    run_all_cells(page)
    outputs = page.locator(".jp-OutputArea")
    expect(outputs.get_by_text("to a folder of photos, and run")).to_be_visible()
    with page.expect_file_chooser() as chooser:
        outputs.get_by_role("button", name="Upload").click()
    chooser.value.set_files((photos / "1.png").rename(photos / "<b>mine.png"))
    expect(outputs.get_by_text("Saved <b>mine.png")).to_be_visible()
    run_all_cells(page)
    expect(outputs.get_by_text("<b>mine: masks (58, 56)")).to_be_visible()
    expect(outputs.get_by_text("4 slots")).to_be_visible()
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.locator(".widget-slider .noUi-handle").nth(1).focus()
    page.keyboard.press("ArrowRight")
    expect(outputs.get_by_text("5 slots")).to_be_visible()
