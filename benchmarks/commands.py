"""Training, scoring and segmenting as a user starts them: start-up, time and memory, by size."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from measure import fresh_cache
from media import write_photos, write_video

from course_lib import Segmenter
from course_lib.segmenting.writing import write_photo
from course_lib.training.hardware import Hardware
from course_lib.training.run_folder import RunFolder

MEASURED = """
import atexit, sys, measure
from course_lib import cli
atexit.register(lambda: print(measure.process_gigabytes()))
cli.main()
"""


def python(*words: object) -> tuple[float, str]:
    started, folder = time.perf_counter(), Path(__file__).parent
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return time.perf_counter() - started, done.stdout


def course(device: str | None, *words: object) -> dict[str, float]:
    script = f"import sys; sys.path.insert(0, '..'){MEASURED}"
    seconds, printed = python("-c", script, *words, *(["--device", device] if device else []))
    return {"seconds": seconds, "gigabytes": float(printed.split()[-1])}


def segment(device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
    """The shipped `photos` and `videos`. The baseline takes one photo after the other, in fp32."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        inputs = {
            "1 photo": write_photos(folder / "one", 1, (640, 480)),
            "300 photos": write_photos(folder / "many", 300, (640, 480)),
            "10 photos of 12 megapixels": write_photos(folder / "large", 10, (4000, 3000)),
            "40 frames": write_video(folder / "short.mp4", 40, (640, 480)),
            "400 frames": write_video(folder / "long.mp4", 400, (640, 480)),
        }
        segmenter = Segmenter("photos", device)  # this also fetches the backbone, if need be
        results = {}
        for label, path in inputs.items():
            run = "photos" if path.is_dir() else "videos"
            results[label] = course(device, "segment", run, path, "--out", folder / "out")
        segmenter.hardware, started = Hardware.choose(device, "fp32"), time.perf_counter()
        for index in range(20):
            write_photo(segmenter.photo(folder / "many" / f"{index}.jpg"), folder / "plain")
        plain = (time.perf_counter() - started) / 20
    each = (results["300 photos"]["seconds"] - results["1 photo"]["seconds"]) / 299
    rates = {"photos_per_second": 1 / each, "baseline_photos_per_second": 1 / plain}
    longer = results["400 frames"]["seconds"] - results["40 frames"]["seconds"]
    rates["frames_per_second"] = 360 / longer
    return results | rates | {"speedup": plain / each}


def cached_run(device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
    """`things-study` on some scenes and on ten times as many. The baseline has no cache."""
    results = {}
    sizes = {
        "100 scenes": "data.train_scenes=100 steps=200",
        "1,000 scenes": "data.train_scenes=1000 steps=200",
        "no cache": "data.cache=false steps=5 model.encoder.components=none",
    }
    with fresh_cache(), TemporaryDirectory() as folder:
        for label, size in sizes.items():
            run = RunFolder(Path(folder, label))
            settings = f"{size} model.encoder.pretrained=false data.validation_scenes=100".split()
            words = ["train", "things-study", "--out", run.path, "--set", *settings, *overrides]
            results[label] = course(device, *words)
            step, data = (
                median(r[key] for r in run.history()) for key in ("step_seconds", "data_seconds")
            )
            results[label] |= {
                "step_milliseconds": 1000 * step,
                "waiting_percent": 100 * data / step,
            }
        scoring = course(device, "evaluate", Path(folder, "100 scenes"))
    plain, cached = (results[label]["step_milliseconds"] for label in ("no cache", "1,000 scenes"))
    return results | {"scoring 100 scenes": scoring, "speedup": plain / cached}


def start_up(device: str | None, rounds: int, overrides: list[str]) -> dict[str, Any]:
    """The baseline of the help is importing torch, which it avoids."""
    starts = {
        "help": "import sys; from course_lib import cli; sys.argv[1:] = ['--help']; cli.main()",
        "torch": "import torch",
        "segmenting": "from course_lib import segment",
        "training": "import course_lib.training.loop",
        "checks": "import course_lib.checks",
    }
    seconds = {
        f"{name}_seconds": median(
            python("-c", f"import sys; sys.path.insert(0, '..'); {code}")[0] for _ in range(rounds)
        )
        for name, code in starts.items()
    }
    return seconds | {"speedup": seconds["torch_seconds"] / seconds["help_seconds"]}
