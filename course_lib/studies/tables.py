"""A study's results: the tables that come with the course, and your own."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pandas as pd

from course_lib.errors import CourseError
from course_lib.files import atomic_write
from course_lib.studies.catalogue import get_study

STORED = Path(__file__).parents[1] / "tables"
METRICS = {"fg_ari": "FG-ARI", "mbo": "mBO"}


def mean_and_spread(values: Iterable[float], digits: int = 1) -> str:
    """Write the mean, and the standard deviation if there are several values."""
    series = pd.Series(list(values), dtype=float)
    spread = f" ± {series.std():.{digits}f}" if len(series) > 1 else ""
    return f"{series.mean():.{digits}f}{spread}"


@dataclass(frozen=True, eq=False)
class StudyTable:
    """A question, and a row for each run: its variant, seed, name and scores, as fractions."""

    question: str
    runs: pd.DataFrame

    @classmethod
    def read(cls, path: Path, question: str) -> "StudyTable":
        """Read a table that `write` has stored."""
        return cls(question, pd.read_csv(path, converters={"variant": str}))

    def write(self, path: Path) -> None:
        """Store the table as CSV."""
        atomic_write(path, self.runs.to_csv(index=False, lineterminator="\n").encode())

    @property
    def variants(self) -> list[str]:
        """The variants' labels, in the table's order."""
        return list(self.runs["variant"].unique())

    def of(self, variant: str) -> pd.DataFrame:
        """Select one variant's rows."""
        if variant not in self.variants:
            raise CourseError(f"no variant {variant!r}; there are {self.variants}")
        return self.runs[self.runs["variant"] == variant]

    def scores(self, variant: str, metric: str) -> list[float]:
        """List a variant's scores in percent, one for each seed."""
        return list(100 * self.of(variant)[metric])

    def mean(self, variant: str, metric: str) -> float:
        """Average a variant's score over its seeds, in percent."""
        return float(100 * self.of(variant)[metric].mean())

    def summary(self, variant: str, metric: str) -> str:
        """Write a variant's mean score and its standard deviation, in percent."""
        return mean_and_spread(self.scores(variant, metric))

    def perplexity(self, variant: str) -> list[float]:
        """List a variant's perplexities at the end of training, one for each seed."""
        return list(self.of(variant)["perplexity"])

    def plateau(self) -> str | None:
        """Find the first variant whose perplexity the next one raises by less than a tenth."""
        means = self.runs.groupby("variant", sort=False)["perplexity"].mean()
        return next((a for a, b in pairwise(means.index) if means[b] < 1.1 * means[a]), None)

    def __str__(self) -> str:
        percent = 100 * self.runs.set_index("variant")[list(METRICS)].rename(columns=METRICS)
        summary = percent.groupby("variant", sort=False).agg(mean_and_spread)
        return f"{self.question}\n{summary.to_string(index_names=False, col_space=12)}"


def table_file(name: str, folder: str | Path = STORED, full: bool = False) -> Path:
    """Name the file of a study's table in a folder."""
    stem = Path(name).stem  # a study may be a TOML file
    return Path(folder).expanduser() / (f"{stem}-full.csv" if full else f"{stem}.csv")


def read_study(name: str, folder: str | Path = STORED, full: bool = False) -> StudyTable:
    """Read the course's own table of a study, or the one that `course study` wrote in `folder`."""
    return StudyTable.read(table_file(name, folder, full), get_study(name).question)
