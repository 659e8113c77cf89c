"""Copies a finished run into the package, and scores it there."""

import argparse
import json
import shutil
from pathlib import Path

from course_lib.settings import flatten
from course_lib.training.evaluation import evaluate, with_overrides
from course_lib.training.run_folder import (
    IMAGE_HASHES,
    LOG,
    MANIFEST,
    SCORES,
    SHIPPED,
    TRAINED_ON,
    WEIGHTS,
    RunFolder,
)


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def ship(run: RunFolder, name: str, eval_data: Path | None, settings: list[str]) -> None:
    (shipped := SHIPPED / name).mkdir(parents=True, exist_ok=True)
    for file in (WEIGHTS, LOG, TRAINED_ON, IMAGE_HASHES):
        if (run.path / file).exists():
            shutil.copyfile(run.path / file, shipped / file)
    manifest = json.loads((run.path / MANIFEST).read_bytes())
    manifest["recipe"] = flatten(with_overrides(run.recipe(), settings)[0])
    if run.data() is not None:
        manifest["data"] = "COCO photos"  # the folder would mean nothing on another machine
    write_json(shipped / MANIFEST, manifest)
    print(scores := evaluate(shipped, eval_data))
    write_json(shipped / SCORES, scores.as_json())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("name")
    parser.add_argument("--eval-data", type=Path, help="by default the run's own")
    parser.add_argument("--set", nargs="+", default=[], help="settings of scoring, as KEY=VALUE")
    options = parser.parse_args()
    ship(options.run, options.name, options.eval_data, options.set)
