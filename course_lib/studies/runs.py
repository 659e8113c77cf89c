"""Trains and scores a study's runs, or goes on with them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from course_lib.errors import CourseError
from course_lib.settings import Overrides, changed_settings, flatten, override
from course_lib.studies.catalogue import get_study
from course_lib.studies.tables import METRICS, StudyTable, table_file
from course_lib.training.evaluation import stored_scores
from course_lib.training.evaluation.scores import BASELINES
from course_lib.training.inference import BackboneCache
from course_lib.training.loop import train
from course_lib.training.monitor import Monitor
from course_lib.training.recipes.config import DEFAULTS, Recipe
from course_lib.training.recipes.papers import DATASETS, dataset_of
from course_lib.training.run_folder import RunFolder
from course_lib.training.sources import validation_dataset


def run_name(recipe: Recipe) -> str:
    """Name a run by a hash of its settings that differ from the defaults.

    Equal recipes get one name, and a new setting changes the name of no run that leaves it alone.
    """
    changes = changed_settings(recipe, DEFAULTS[recipe.medium])
    numbers = {k: float(v) if type(v) is int and abs(v) < 2**53 else v for k, v in changes.items()}
    digest = hashlib.sha256(json.dumps(numbers, sort_keys=True).encode())
    return f"{recipe.name}-{digest.hexdigest()[:10]}"


def run_path(folder: str | Path, recipe: Recipe) -> Path:
    """Find the recipe's run in a study's folder, whatever its hash; or name a new one."""
    for path in sorted(Path(folder).glob(f"{recipe.name}-*")):
        with suppress(CourseError):
            if not RunFolder(path).differences(recipe):
                return path
    return Path(folder, run_name(recipe))


def varied_keys(variants: dict[str, Recipe]) -> set[str]:
    """Find the settings that have different values in different variants."""
    settings = [flatten(recipe) for recipe in variants.values()]
    keys = {key for each in settings for key in each}
    return {key for key in keys if len({each[key] for each in settings if key in each}) > 1}


def variants_of(name: str, full: bool, overrides: Overrides, data: object) -> dict[str, Recipe]:
    """Make a study's recipes with some settings changed, or say why it can't be run so."""
    if not (variants := get_study(name).recipes(full)):
        raise CourseError(f"the study {name} is in neither paper, and has no full size")
    if full and data is None:
        dataset = DATASETS[dataset_of(next(iter(variants.values())))]
        raise CourseError(
            f"at full size, the study {name} needs {dataset}: give its folder as data"
        )
    changed = {label: override(recipe, overrides) for label, recipe in variants.items()}
    if len(set(changed.values())) < len(changed) or varied_keys(variants) - varied_keys(changed):
        raise CourseError(f"these settings undo what the study {name} varies")
    for recipe in changed.values():
        recipe.check()
    return changed


def tabulate(
    question: str, runs: Iterable[tuple[str, RunFolder]], extra: Sequence[str] = ()
) -> StudyTable:
    """Make a table of scored runs, each with its variant's label. extra: further scores to keep."""
    rows = []
    for label, run in runs:
        scores = run.scores()
        row = {"variant": label, "seed": run.recipe().seed, "run": run.path.name}
        row |= {metric: scores[metric] for metric in (*METRICS, *extra)}
        row |= {f"{b}_{m}": scores["baselines"][b][m] for b in BASELINES for m in METRICS}
        rows.append(row | {"perplexity": run.history()[-1].get("perplexity", float("nan"))})
    return StudyTable(question, pd.DataFrame(rows).round(4).round({"perplexity": 1}))


def run_study(
    name: str,
    output: str | Path,
    data: str | Path | None = None,
    device: str | None = None,
    monitor: Monitor | None = None,
    *,
    full: bool = False,
    overrides: Overrides = (),
    seeds: Sequence[int] | None = None,
    processes: int = 1,
    accumulate: int = 1,
    compile: bool | None = None,
) -> StudyTable:
    """Train and score what `output` doesn't hold yet of a study, and write its table there.

    full: the paper's recipes, not the short ones. overrides: changes to every variant.
    seeds: by default the study's own.
    """
    study, variants = get_study(name), variants_of(name, full, overrides, data)
    folder, monitor = Path(output).expanduser(), monitor or Monitor()
    if validation_dataset(next(iter(variants.values())), data, monitor) is None:
        raise CourseError(f"{data} has no labels, and a study needs scores")
    cache: BackboneCache | None = {} if data is None else None  # real data would fill the memory
    runs = []
    for label, variant in variants.items():
        for seed in study.seeds if seeds is None else seeds:
            monitor.say(f"{name}: {label}, seed {seed}")
            recipe = replace(variant, seed=seed)
            run = train(
                *(recipe, run_path(folder, recipe), data, device, monitor),
                processes=processes,
                accumulate=accumulate,
                compile=compile,
            )
            stored_scores(run, device, monitor, cache, processes)
            runs.append((label, run))
        table = tabulate(study.question, runs)
        if study.until_plateau and (chosen := table.plateau()):
            monitor.say(f"Perplexity levels off at {chosen}.")
            break
    table.write(table_file(name, folder, full))
    return table
