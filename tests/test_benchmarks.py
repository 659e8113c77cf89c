import json
import subprocess
import sys

import pytest
from support import ROOT, SMALL_PAPER_MODEL


@pytest.mark.slow
def test_image_step_reports_ratios_of_its_own_times():
    command = [sys.executable, ROOT / "benchmarks" / "run.py", "image-step", "--json"]
    output = subprocess.check_output([*command, "--set", *SMALL_PAPER_MODEL.split()])
    result = json.loads(output)
    default = result.get("bf16_seconds", result["fp32_seconds"])
    assert result["speedup"] == result["baseline_seconds"] / default
    assert result["speedup_equal_precision"] == result["baseline_seconds"] / result["fp32_seconds"]
    assert result["whole_batch_size"] == 64
