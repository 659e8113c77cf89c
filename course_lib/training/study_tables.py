"""Runs a study into a table, and reads the tables that come with the course."""

import csv
import hashlib
import json
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path
from statistics import fmean, stdev

from course_lib.errors import CourseError
from course_lib.files import write_whole
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Recipe
from course_lib.training.settings import flatten
from course_lib.training.studies import SEEDS, STUDIES, Study

STORED = Path(__file__).parents[1] / "tables"
METRICS = ("fg_ari", "mbo")
BASELINES = {"kmeans": "k-means", "grid": "grid"}


@dataclass(frozen=True)
class StudyTable:
    """A row per run: its variant, seed and recipe, its scores, and those of the baselines."""

    question: str
    rows: list[dict[str, str]]

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(row["variant"] for row in self.rows))

    def scores(self, variant: str, metric: str) -> list[float]:
        """In percent, one for each seed."""
        if variant not in self.variants:
            raise CourseError(f"no variant {variant!r}; there are {self.variants}")
        return [100 * float(row[metric]) for row in self.rows if row["variant"] == variant]

    def mean(self, variant: str, metric: str) -> float:
        return fmean(self.scores(variant, metric))

    def summary(self, variant: str, metric: str) -> str:
        return f"{self.mean(variant, metric):.1f} ± {stdev(self.scores(variant, metric)):.1f}"

    def __str__(self) -> str:
        width = max(map(len, self.variants))
        lines = [
            variant.ljust(width) + "".join(f"{self.summary(variant, m):>14}" for m in METRICS)
            for variant in self.variants
        ]
        return "\n".join([self.question, f"{'':{width}}{'FG-ARI':>14}{'mBO':>14}", *lines])


def get_study(name: str) -> Study:
    if name not in STUDIES:
        raise CourseError(f"unknown study {name!r}; there are {', '.join(STUDIES)}")
    return STUDIES[name]


def run_name(recipe: Recipe) -> str:
    """The same for equal recipes, so studies that share a variant train it once."""
    settings = json.dumps(flatten(recipe), sort_keys=True).encode()
    return f"{recipe.name}-{hashlib.sha256(settings).hexdigest()[:10]}"


def study_runs(study: Study) -> list[tuple[str, Recipe]]:
    return [(label, replace(r, seed=seed)) for label, r in study.variants.items() for seed in SEEDS]


def read_study(name: str, folder: str | Path = STORED) -> StudyTable:
    """By default the course's own table; or from the folder that `course study` wrote."""
    question = get_study(name).question
    with (Path(folder) / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return StudyTable(question, list(csv.DictReader(file)))


def run_study(
    name: str, output: str | Path, device: str | None = None, monitor: Monitor | None = None
) -> StudyTable:
    """Train and score what `output` doesn't hold yet, and write `output/NAME.csv`."""
    runs = study_runs(get_study(name))

    from course_lib.training.evaluation import evaluate
    from course_lib.training.inference import Known
    from course_lib.training.loop import train
    from course_lib.training.run_folder import SCORES, RunFolder

    folder, monitor, rows = Path(output).expanduser(), monitor or Monitor(), []
    known: Known = {}
    for number, (label, recipe) in enumerate(runs, start=1):
        monitor.say(f"{name}, run {number} of {len(runs)}: {label}, seed {recipe.seed}")
        run = folder / run_name(recipe)
        if not (run / SCORES).exists():
            train(recipe, run, None, device, monitor)
            result = evaluate(run, device=device, monitor=monitor, known=known)
            write_whole(run / SCORES, json.dumps(result.as_json(), indent=2).encode())
        scores = RunFolder(run).scores()
        row = {"variant": label, "seed": recipe.seed, "run": run.name}
        row |= {metric: f"{scores[metric]:.4f}" for metric in METRICS}
        for baseline in BASELINES:
            row |= {f"{baseline}_{m}": f"{scores['baselines'][baseline][m]:.4f}" for m in METRICS}
        rows.append(row)

    text = StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_whole(folder / f"{name}.csv", text.getvalue().encode())
    return read_study(name, folder)
