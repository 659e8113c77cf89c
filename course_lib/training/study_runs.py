"""Trains and scores a study's runs, or goes on with them."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from course_lib.errors import CourseError
from course_lib.files import write_whole
from course_lib.training.evaluation import stored_scores
from course_lib.training.inference import Known
from course_lib.training.loop import train
from course_lib.training.monitor import Monitor
from course_lib.training.paper_recipes import DATASETS, dataset_of
from course_lib.training.recipe import Recipe
from course_lib.training.run_folder import RunFolder
from course_lib.training.settings import Overrides, flatten, override
from course_lib.training.sources import validation_source
from course_lib.training.studies import SEEDS
from course_lib.training.study_tables import BASELINES, METRICS, StudyTable, get_study, table_file


def run_name(recipe: Recipe) -> str:
    """The same for equal recipes, so studies that share a variant train it once."""
    settings = json.dumps(flatten(recipe), sort_keys=True).encode()
    return f"{recipe.name}-{hashlib.sha256(settings).hexdigest()[:10]}"


def variants_of(name: str, full: bool, overrides: Overrides, data: object) -> dict[str, Recipe]:
    study = get_study(name)
    variants = study.full if full else study.variants
    if variants is None:
        raise CourseError(f"the study {name} is in neither paper, and has no full size")
    if full and data is None:
        dataset = DATASETS[dataset_of(next(iter(variants.values())))]
        raise CourseError(
            f"at full size, the study {name} needs {dataset}: give its folder as data"
        )
    changed = {label: override(recipe, overrides) for label, recipe in variants.items()}
    if len(set(changed.values())) < len(changed):
        raise CourseError(f"these settings undo what the study {name} varies")
    for recipe in changed.values():
        recipe.check()
    return changed


def table_row(label: str, run: RunFolder, extra: Sequence[str] = ()) -> dict[str, str]:
    """extra: the names of further scores to keep."""
    scores, last = run.scores(), run.history()[-1]
    row = {"variant": label, "seed": str(run.recipe().seed), "run": run.path.name}
    row |= {metric: f"{scores[metric]:.4f}" for metric in (*METRICS, *extra)}
    for baseline in BASELINES:
        row |= {f"{baseline}_{m}": f"{scores['baselines'][baseline][m]:.4f}" for m in METRICS}
    return row | {"perplexity": f"{last['perplexity']:.1f}" if "perplexity" in last else ""}


def run_study(
    name: str,
    output: str | Path,
    data: str | Path | None = None,
    device: str | None = None,
    monitor: Monitor | None = None,
    *,
    full: bool = False,
    overrides: Overrides = (),
    seeds: Sequence[int] = SEEDS,
    processes: int = 1,
    accumulate: int = 1,
    compile: bool | None = None,
) -> StudyTable:
    """Train and score what `output` doesn't hold yet, and write the table there.

    full: the paper's recipes, not the short ones. overrides: changes to every variant.
    """
    study, variants = get_study(name), variants_of(name, full, overrides, data)
    folder, monitor = Path(output).expanduser(), monitor or Monitor()
    if validation_source(next(iter(variants.values())), data, monitor) is None:
        raise CourseError(f"{data} has no labels, and a study needs scores")
    table = StudyTable(study.question, [])
    known: Known | None = {} if data is None else None  # a real dataset's would fill the memory
    for label, variant in variants.items():
        for seed in seeds:
            monitor.say(f"{name}: {label}, seed {seed}")
            recipe = replace(variant, seed=seed)
            path = folder / run_name(recipe)
            run = train(
                recipe,
                path,
                data,
                device,
                monitor,
                processes=processes,
                accumulate=accumulate,
                compile=compile,
            )
            stored_scores(run, device, monitor, known, processes)
            table.rows.append(table_row(label, run))
        if study.until_plateau and (chosen := table.plateau()):
            monitor.say(f"Perplexity levels off at {chosen}.")
            break
    write_whole(table_file(name, folder, full), table.as_csv())
    return table
