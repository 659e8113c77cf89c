import json
import subprocess
import sys

import pytest
from support import ROOT, SMALL_PAPER_MODEL, SMALL_VIDEOSAUR


@pytest.mark.slow
@pytest.mark.parametrize("name", ["image-step", "video-step", "video-step-cached"])
def test_a_benchmark_reports_ratios_of_its_own_times(name):
    small = SMALL_PAPER_MODEL if name == "image-step" else SMALL_VIDEOSAUR
    command = [sys.executable, ROOT / "benchmarks" / "run.py", name, "--json"]
    output = subprocess.check_output([*command, "--set", *small.split()])
    result = json.loads(output)
    default = result.get("bf16_seconds", result["fp32_seconds"])
    assert result["speedup"] == result["baseline_seconds"] / default
    assert result["speedup_equal_precision"] == result["baseline_seconds"] / result["fp32_seconds"]
    assert result.get("whole_batch_size") == (64 if name == "image-step" else None)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "samples"), [("topdown-coco", 32e6), ("videosaur-ytvis", 12.8e6)])
def test_a_recipes_hours_follow_from_its_speed(name, samples):
    small, unit = (SMALL_PAPER_MODEL, "images") if "coco" in name else (SMALL_VIDEOSAUR, "clips")
    command = [sys.executable, ROOT / "benchmarks" / "run.py", name, "--json", "--rounds", "1"]
    result = json.loads(subprocess.check_output([*command, "--set", *small.split()]))
    assert 3600 * result["training_hours"] * result[f"{unit}_per_second"] == pytest.approx(samples)
    assert result["end_to_end_hours"] > result["training_hours"] and result["speedup"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["modulation", "metrics", "loading"])
def test_the_smaller_benchmarks_run(name):
    command = [sys.executable, ROOT / "benchmarks" / "run.py", name, "--json", "--rounds", "1"]
    result = json.loads(subprocess.check_output(command))
    assert result["name"] == name and result["speedup"] > 0 and len(result) > 3
