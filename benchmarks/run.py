"""Times the library beside a plain baseline, in one run."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(1, str(Path(__file__).parents[1]))  # so that it runs where nothing is installed

from projection import Projection
from steps import StepBenchmark

from course_lib.errors import CourseError
from course_lib.training.paper_recipes import PAPER_RECIPES

BENCHMARKS: dict[str, Callable[[str | None, int, list[str]], dict[str, Any]]] = {
    "image-step": StepBenchmark("topdown-coco", "data.scenes=things", 16, 32, whole_batch=True),
    "video-step": StepBenchmark("videosaur-ytvis", "data.scenes=moving", 4, 16),
    "video-step-cached": StepBenchmark(
        "videosaur-ytvis", "data.scenes=moving data.crop=centre", 4, 16
    ),
    **{recipe.name: Projection(recipe.name) for recipe in PAPER_RECIPES},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="all of them by default")
    parser.add_argument("--json", action="store_true", help="print one JSON object per benchmark")
    parser.add_argument("--device", help="by default a GPU if there is one")
    parser.add_argument("--rounds", type=int, default=5, help="timed steps of each contender")
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="of the recipe"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for name in [options.name] if options.name else BENCHMARKS:
        try:
            result = BENCHMARKS[name](options.device, options.rounds, options.set)
        except CourseError as error:
            sys.exit(f"error: {error}")
        if options.json:
            print(json.dumps({"name": name} | result))
            continue
        print(name)
        for key, value in result.items():
            print(f"  {key:<32}{f'{value:.2f}' if isinstance(value, float) else value}")


if __name__ == "__main__":
    main()
