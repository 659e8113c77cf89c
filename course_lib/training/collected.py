"""Finds the runs in some folders, and groups those that differ only in their seed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from course_lib.errors import CourseError
from course_lib.training.evaluation import stored_scores
from course_lib.training.monitor import Monitor
from course_lib.training.recipe import Recipe
from course_lib.training.recipes import CATALOGUE
from course_lib.training.run_folder import MANIFEST, RunFolder
from course_lib.training.settings import flatten, override


class Scored(NamedTuple):
    recipe: Recipe
    fingerprint: str  # of the data that it trained on
    scores: dict[str, Any]  # as `course evaluate --json` gives them


def experiment(recipe: Recipe) -> Recipe:
    """Without the settings in which repeats of one experiment may differ."""
    return override(replace(recipe, name="", seed=0, precision="auto"), "data.cache=true")


def described(recipe: Recipe) -> str:
    """Its name, and what was changed."""
    if recipe.name not in CATALOGUE:
        return recipe.name
    plain, own = (flatten(experiment(each)) for each in (CATALOGUE[recipe.name].recipe, recipe))
    changes = [
        f"{key}={value}".lower() for key, value in own.items() if plain.get(key, ...) != value
    ]
    return " ".join([recipe.name, *changes])


@dataclass
class Collected:
    runs: list[Scored] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # a sentence for each folder

    def groups(self) -> list[list[Scored]]:
        """Runs of one experiment, on the same data and scored alike. A seed counts once."""
        seeds: dict[object, dict[int, Scored]] = defaultdict(dict)
        for run in self.runs:
            protocol = [run.scores["protocol"].get(key) for key in ("dataset", "samples", "masks")]
            seeds[experiment(run.recipe), run.fingerprint, *protocol].setdefault(
                run.recipe.seed, run
            )
        return [list(group.values()) for group in seeds.values()]


def find_runs(places: str | Path | Iterable[str | Path]) -> list[RunFolder]:
    """places: runs, shipped checkpoints' names, or folders with runs at any depth."""
    found = []
    for place in [places] if isinstance(places, str | Path) else places:
        if not (folder := RunFolder.find(place).path).is_dir():
            raise CourseError(f"there is no folder {place}")
        found += [manifest.parent.resolve() for manifest in sorted(folder.rglob(MANIFEST))]
    return list(map(RunFolder, dict.fromkeys(found)))


def collect_runs(
    places: str | Path | Iterable[str | Path],
    device: str | None = None,
    monitor: Monitor | None = None,
    processes: int = 1,
) -> Collected:
    """Scores each finished run that has not been scored yet. One bad run doesn't stop the rest."""
    collected = Collected()
    for run in find_runs(places):
        try:
            recipe, fingerprint = run.recipe(), run.manifest()["data_fingerprint"]
            if run.step() < recipe.steps:
                raise CourseError(f"it has taken {run.step():,} of its {recipe.steps:,} steps")
            scores = stored_scores(run, device, monitor, processes=processes)
            collected.runs.append(Scored(recipe, fingerprint, scores))
        except CourseError as error:
            collected.left_out.append(f"{run.path.name} is left out: {error}")
    return collected
