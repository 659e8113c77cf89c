"""The `course` command. It parses and calls; torch is imported only once there is work to do."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from course_lib.errors import CourseError
from course_lib.training.recipe import Masks
from course_lib.training.recipes import CATALOGUE, get_recipe
from course_lib.training.settings import flatten
from course_lib.training.studies import STUDIES

app = typer.Typer(
    help="Train and score object-centric models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. By default a GPU if there is one.")
]


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help="A name from `course recipes`.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder.")],
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="COCO, DAVIS, photos or videos. Else generated scenes."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as seed=1."),
    ] = None,
    more_settings: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", hidden=True)
    ] = None,
    device: Device = None,
) -> None:
    """Train a recipe, or resume the run in RUN."""
    chosen = get_recipe(recipe, [*(settings or []), *(more_settings or [])])

    from course_lib.training import loop
    from course_lib.training.monitor import TerminalMonitor

    run = loop.train(chosen, out, data, device, TerminalMonitor())
    print(f"The run is in {run.path}. Score it with `course evaluate`.")


@app.command()
def evaluate(
    run: Annotated[Path, typer.Argument(help="A run's folder, or a shipped checkpoint's name.")],
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A labelled dataset. Else the run's own.")
    ] = None,
    masks: Annotated[Masks | None, typer.Option(help="Else the recipe's choice.")] = None,
    chunk_frames: Annotated[
        int | None, typer.Option(metavar="N", help="Score videos in chunks of N frames, not whole.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    device: Device = None,
) -> None:
    """Score a run on a validation split, beside a grid and k-means."""
    from course_lib.training import evaluation
    from course_lib.training.monitor import TerminalMonitor

    result = evaluation.evaluate(run, data, masks, device, TerminalMonitor(), chunk_frames)
    print(json.dumps(result.as_json(), indent=2) if as_json else result)


@app.command()
def study(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Of {', '.join(STUDIES)}. By default all.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and tables.")] = Path(
        "runs/studies"
    ),
    device: Device = None,
) -> None:
    """Make a lesson's comparison again, with three seeds. It resumes."""
    from course_lib.training.monitor import TerminalMonitor
    from course_lib.training.study_tables import get_study, run_study

    for name in {name: get_study(name) for name in names or STUDIES}:  # a typo fails at once
        print(run_study(name, out, device, TerminalMonitor()))


@app.command()
def recipes(
    recipe: Annotated[str | None, typer.Argument(help="Show this recipe's settings.")] = None,
) -> None:
    """List the recipes and what they cost, or one recipe's settings."""
    if recipe is None:
        for name, entry in CATALOGUE.items():
            print(f"{name:<18}{entry.summary}\n{'':<18}{entry.cost}")
        return
    for key, value in flatten(get_recipe(recipe)).items():
        print(f"{key}={value if isinstance(value, str) else str(value).lower()}")


def main() -> None:
    try:
        app(prog_name="course")
    except (CourseError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
