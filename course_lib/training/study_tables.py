"""A study's results: the tables that come with the course, and your own."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import pairwise
from pathlib import Path
from statistics import fmean, stdev

from course_lib.errors import CourseError
from course_lib.training.studies import STUDIES, Study

STORED = Path(__file__).parents[1] / "tables"
METRICS = ("fg_ari", "mbo")
BASELINES = {"kmeans": "k-means", "grid": "grid"}


def mean_and_spread(values: Sequence[float], digits: int = 1) -> str:
    """The spread is the standard deviation, which one value doesn't have."""
    spread = f" ± {stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{fmean(values):.{digits}f}{spread}"


@dataclass(frozen=True)
class StudyTable:
    """A row per run: its variant, seed and recipe, its scores, and those of the baselines."""

    question: str
    rows: list[dict[str, str]]

    @classmethod
    def read(cls, path: Path, question: str) -> "StudyTable":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return cls(question, list(csv.DictReader(file)))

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
        return mean_and_spread(self.scores(variant, metric))

    def perplexity(self, variant: str) -> list[float]:
        """At the end of training, one for each seed."""
        return [score / 100 for score in self.scores(variant, "perplexity")]

    def plateau(self) -> str | None:
        """The first variant whose perplexity the next one raises by less than a tenth."""
        for smaller, larger in pairwise(self.variants):
            if fmean(self.perplexity(larger)) < 1.1 * fmean(self.perplexity(smaller)):
                return smaller
        return None

    def as_csv(self) -> bytes:
        text = StringIO()
        writer = csv.DictWriter(text, list(self.rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        return text.getvalue().encode()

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


def table_file(name: str, folder: str | Path, full: bool = False) -> Path:
    return Path(folder).expanduser() / f"{name}{'-full' * full}.csv"


def read_study(name: str, folder: str | Path = STORED, full: bool = False) -> StudyTable:
    """By default the course's own table; or from the folder that `course study` wrote."""
    return StudyTable.read(table_file(name, folder, full), get_study(name).question)
