"""Copies a finished run into the package, with its scores and a list of its photos."""

import argparse
import json
import shutil
from pathlib import Path

from course_lib.data.files import find_images
from course_lib.training.evaluation import evaluate
from course_lib.training.run_folder import LOG, MANIFEST, SCORES, SHIPPED, WEIGHTS, RunFolder


def ship(run: RunFolder, name: str, eval_data: Path | None) -> None:
    scores, photos = evaluate(run.path, eval_data), run.data()
    shipped = SHIPPED / name
    shipped.mkdir(parents=True, exist_ok=True)
    for file in (WEIGHTS, LOG):
        shutil.copyfile(run.path / file, shipped / file)
    manifest = json.loads((run.path / MANIFEST).read_bytes())
    if photos is not None:
        manifest["data"] = "COCO photos"  # the folder would mean nothing on another machine
        ids = "".join(f"{int(file.stem)}\n" for file in find_images(photos))
        (shipped / "coco_ids.txt").write_text(ids)
    for file, content in ((MANIFEST, manifest), (SCORES, scores.as_json())):
        (shipped / file).write_text(json.dumps(content, indent=2) + "\n")
    print(scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("name")
    parser.add_argument("--eval-data", type=Path, help="by default the run's own")
    options = parser.parse_args()
    ship(options.run, options.name, options.eval_data)
