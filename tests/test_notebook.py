"""The training notebook with other parameters than its defaults, which nbval runs."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from urllib.error import URLError
from urllib.request import urlopen

import papermill
import pytest
from support import ROOT, TINY_PIXELS, TINY_VIT, arguments

from course_lib.training.run_folder import RunFolder

NOTEBOOK = ROOT / "notebooks" / "11_train_images.ipynb"


def execute(tmp_path, **parameters):
    notebook = papermill.execute_notebook(NOTEBOOK, None, parameters, cwd=tmp_path)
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


@pytest.fixture
def lab(tmp_path):
    """`make lab` on a copy of the notebooks. Yields the address that it would open."""
    if not (ROOT / ".venv" / "installed").exists():
        pytest.skip("this checkout was not set up by make")
    shutil.copytree(NOTEBOOK.parent, tmp_path / "notebooks", ignore=shutil.ignore_patterns("runs"))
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
        yield f"http://127.0.0.1:{port}/?token=test"
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


@pytest.mark.slow
def test_make_lab_opens_the_notebook_and_it_runs(lab, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.set_viewport_size({"width": 1300, "height": 9000})  # cells are drawn only in view
        page.goto(lab)
        expect(page.get_by_role("heading", name="Train an image model")).to_be_visible()
        expect(page.get_by_text("| Idle")).to_be_visible()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
        outputs = page.locator(".jp-OutputArea")
        expect(outputs.get_by_text("Step 3, on 8 images of things")).to_be_visible()
        expect(outputs.locator("img")).to_have_count(5)
        page.screenshot(path=tmp_path / "lab.png")
