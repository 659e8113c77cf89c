"""Finds the runs in some folders, and groups those that differ only in their seed."""

import filecmp
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from course_lib.errors import CourseError
from course_lib.settings import flatten, override
from course_lib.training.evaluation import stored_scores
from course_lib.training.evaluation.records import recorded_scores
from course_lib.training.monitor import Monitor
from course_lib.training.recipes import CATALOGUE
from course_lib.training.recipes.config import Recipe
from course_lib.training.run_folder import (
    BEST,
    IMPORTED,
    MANIFEST,
    RESUME,
    SHIPPED,
    START,
    WEIGHTS,
    RunFolder,
    checksum,
)

RUNS = "runs"  # where the README and the notebooks put runs, so it need not exist yet


class Scored(NamedTuple):
    """One run's scores on one dataset, with its recipe and its training data."""

    recipe: Recipe
    fingerprint: str  # of the data that it trained on
    scores: dict[str, Any]  # as `course evaluate --json` gives them
    other_data: str = ""  # the folder that it was scored on, unless that is its own data
    trained_on: str = ""  # the name of its data's folder, unless it had generated scenes
    start: str = ""  # names the weights that it began with, unless they were random


def experiment(recipe: Recipe) -> Recipe:
    """Reset the settings in which repeats of one experiment may differ, such as the seed."""
    return override(replace(recipe, name="", seed=0, precision="auto"), "data.cache=true")


def is_standard(
    recipe: Recipe, scores: dict[str, Any], other_data: str, chunk_frames: int | None = None
) -> bool:
    """Tell whether `course evaluate RUN` gives these scores, with no option but `chunk_frames`."""
    protocol, masks = scores["protocol"], recipe.evaluation.masks
    unit = protocol.get("unit", "")
    other_unit = unit != f"{chunk_frames}-frame chunk" if chunk_frames else unit.endswith("chunk")
    has_options = other_data or other_unit or "settings" in protocol
    return not has_options and protocol.get("masks", masks) == masks


def described(recipe: Recipe) -> str:
    """Describe a recipe by its name, and by the settings that were changed."""
    if recipe.name not in CATALOGUE:
        return recipe.name
    plain, own = (flatten(experiment(each)) for each in (CATALOGUE[recipe.name].recipe, recipe))
    changes = [
        f"{key}={value}".lower() for key, value in own.items() if plain.get(key, ...) != value
    ]
    return " ".join([recipe.name, *changes])


@dataclass
class Collected:
    """The scored runs that were found in some folders, and why the others were left out."""

    runs: list[Scored] = field(default_factory=list)
    shipped: list[Scored] = field(default_factory=list)  # the course's, so not among `runs`
    left_out: list[str] = field(default_factory=list)  # a sentence for each folder

    def groups(self) -> list[list[Scored]]:
        """Group the runs of one experiment that were trained and scored alike, one a seed."""
        seeds: dict[object, dict[int, Scored]] = defaultdict(dict)
        for run in self.runs:
            protocol = map(run.scores["protocol"].get, ("dataset", "samples", "masks", "unit"))
            scored = (run.other_data, *protocol, str(run.scores["protocol"].get("settings")))
            group = seeds[experiment(run.recipe), run.fingerprint, run.start, *scored]
            group.setdefault(run.recipe.seed, run)
        return [list(group.values()) for group in seeds.values()]


def folders_named(place: str | Path) -> list[Path]:
    """List the folders that a path may mean, the working folder's first.

    Commands run in the repository's root and notebooks in notebooks/, so both are looked in.
    """
    here = Path()
    other = Path("..") if Path.cwd().name == "notebooks" else Path("notebooks")
    folders = (start / Path(place).expanduser() for start in (here, other))
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def find_run(name: str | Path) -> Path:
    """Find the folder of a run that a command or a notebook made, or of a shipped checkpoint."""
    runs = (folder for folder in folders_named(name) if RunFolder(folder).exists())
    return next(runs, RunFolder.find(name).path)


def is_inner_copy(folder: Path) -> bool:
    """Tell whether a folder holds a run's start or its best weights, and is no run of its own."""
    return folder.name in (START, BEST) and RunFolder(folder.parent).exists()


def find_runs(places: str | Path | Iterable[str | Path]) -> list[RunFolder]:
    """Find every run in some places: runs, shipped checkpoints, or folders at any depth."""
    found = []
    for place in [places] if isinstance(places, str | Path) else places:
        folders = folders_named(place)
        manifests = [file for folder in folders for file in sorted(folder.rglob(MANIFEST))]
        manifests = [file for file in manifests if not is_inner_copy(file.parent)]
        if not manifests and (shipped := RunFolder.find(place)).exists():
            manifests = [shipped.path / MANIFEST]
        if not manifests and not folders and place != RUNS:
            raise CourseError(f"there is no folder {place}")
        found += [manifest.parent.resolve() for manifest in manifests]
    return list(map(RunFolder, dict.fromkeys(found)))


def is_shipped(run: RunFolder) -> bool:
    """Tell whether a run is one of the course's checkpoints, or a copy of one."""
    weights = run.path / WEIGHTS
    if (run.path / RESUME).exists() or not weights.exists():
        return False
    return any(filecmp.cmp(weights, other, False) for other in SHIPPED.glob(f"*/{WEIGHTS}"))


def scores_of(
    run: RunFolder, device: str | None, monitor: Monitor | None, processes: int
) -> list[Scored]:
    """Read a finished run's recorded scores. If it has none on its own data, score it there."""
    recipe, fingerprint, data = run.recipe(), run.manifest()["data_fingerprint"], run.data()
    if run.step() < recipe.steps:
        raise CourseError(f"it has taken {run.step():,} of its {recipe.steps:,} steps")
    found = recorded_scores(run)
    if not any(is_standard(recipe, *each) for each in found):
        try:
            found.insert(0, (stored_scores(run, device, monitor, processes=processes), ""))
        except CourseError:
            if not found:  # or else its own data has no labels, and other data has scored it
                raise
    start = "imported weights" if fingerprint == IMPORTED else ""
    if earlier := run.start():
        start = f"a run of {earlier.recipe().name} ({checksum(earlier.weights()):08x})"
    return [Scored(recipe, fingerprint, *each, data.name if data else "", start) for each in found]


def collect_runs(
    places: str | Path | Iterable[str | Path],
    device: str | None = None,
    monitor: Monitor | None = None,
    processes: int = 1,
) -> Collected:
    """Find the runs in some places, and read their scores.

    A finished run that has not been scored yet is scored now. One bad run doesn't stop the rest.
    """
    collected = Collected()
    for run in find_runs(places):
        try:
            scored = scores_of(run, device, monitor, processes)
            (collected.shipped if is_shipped(run) else collected.runs).extend(scored)
        except CourseError as error:
            collected.left_out.append(f"{run.path.name} is left out: {error}")
    return collected
