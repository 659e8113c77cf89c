"""Imports point one way."""

import re

import pytest
from support import ROOT

BASICS = {"errors", "files", "progress", "threads"}
ALLOWED = {
    "nn": {"nn"},
    "metrics.py": set(),
    "models": {"nn", "models"},
    "data": {"data", *BASICS},
    "downloads": {"data", "downloads", *BASICS},
    "training": {"nn", "metrics", "models", "data", "training", *BASICS},
    "segmenting": {"nn", "models", "data", "training", "segmenting", "colours", *BASICS},
    "grading": {"checks", "grading", *BASICS},
}


@pytest.mark.parametrize("layer", ALLOWED)
def test_a_layer_imports_only_those_below_it(layer):
    path = ROOT / "course_lib" / layer
    files = [path] if path.is_file() else list(path.rglob("*.py"))
    code = "\n".join(file.read_text(encoding="utf-8") for file in files)
    assert files
    assert (
        set(re.findall(r"(?:from|import) course_lib(?:\.| import )(\w+)", code)) <= ALLOWED[layer]
    )
