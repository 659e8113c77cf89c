"""The `course` command. It parses and calls; torch is imported only once there is work to do."""

import atexit
import gc
import json
import pkgutil
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from course_lib.data.download.catalogue import DOWNLOADS
from course_lib.errors import CourseError
from course_lib.settings import as_words, flatten
from course_lib.studies.catalogue import STUDIES
from course_lib.training.recipes import CATALOGUE, get_recipe
from course_lib.training.recipes.config import Masks
from course_lib.training.recipes.starting import named_recipe, plan_run

app = typer.Typer(
    help="Train, score and use object-centric models, and mark the course's assignments.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Run = Annotated[Path, typer.Argument(help="A run's folder, or a shipped checkpoint's name.")]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:1 or mps. By default a GPU if there is one.")
]
Data = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A dataset, photos or videos. Else generated scenes."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as steps=100."),
]
Processes = Annotated[int, typer.Option(min=1, help="How many share the work: one for each GPU.")]
Accumulate = Annotated[
    int, typer.Option(min=1, help="Take each batch in this many parts, to fit a small GPU.")
]
Compile = Annotated[bool | None, typer.Option(help="By default, only a long run on CUDA.")]
BuildName = Annotated[
    str | None,
    typer.Option(metavar="MODULE:CLASS", help="Import and use a model class of your own."),
]
Seconds = Annotated[int, typer.Option("--cell-seconds", min=1, help="The time limit of one cell.")]


class WithSettings(TyperCommand):
    """One `--set` takes every KEY=VALUE that follows it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if word.startswith("--set="):
                words += word.split("=", 1)
            elif words[-2:-1] == ["--set"] and "=" in word and not word.startswith("-"):
                words += ["--set", word]
            else:
                words.append(word)
        return super().parse_args(ctx, words)


def import_class(name: str | None) -> Any:
    """Import the class that a user names as `MODULE:CLASS`, also from the working directory."""
    if name is None:
        return None
    module, colon, attribute = name.rpartition(":")
    if not (module and colon and attribute):
        raise CourseError(f"a model class is named as MODULE:CLASS or FILE.py:CLASS, not {name!r}")
    folder, module = (
        (Path(module).parent, Path(module).stem) if module.endswith(".py") else (".", module)
    )
    sys.path.insert(0, str(Path(folder).resolve()))
    try:
        imported = pkgutil.resolve_name(f"{module}:")
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # an import inside the user's module, where the traceback helps
        raise CourseError(f"cannot import {name}: {error}") from error
    if not callable(getattr(imported, attribute, None)):
        raise CourseError(f"{module} has no class {attribute}")
    return getattr(imported, attribute)


def report(result: object) -> None:
    """Print a result once, however many processes torchrun has started."""
    from course_lib.training.distributed import end_distributed

    if end_distributed():
        print(result)


@app.command(cls=WithSettings)
def train(
    recipe: Annotated[
        str,
        typer.Argument(help="A name from `course recipes`, a TOML file, or a run to start from."),
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder.")],
    data: Data = None,
    settings: Settings = None,
    device: Device = None,
    processes: Processes = 1,
    accumulate: Accumulate = 1,
    compile: Compile = None,
    build: BuildName = None,
) -> None:
    """Train a recipe, or go on with the run in RUN."""
    model_class = import_class(build)
    chosen, data, start = plan_run(recipe, settings or [], data, model_class)

    from course_lib.training import loop
    from course_lib.training.monitor import TerminalMonitor

    run = loop.train(
        chosen,
        out,
        data,
        device,
        TerminalMonitor(),
        processes=processes,
        accumulate=accumulate,
        compile=compile,
        build=model_class,
        start=start,
    )
    report(f"The run is in {run.path}. Score it with `course evaluate`.")


@app.command(cls=WithSettings)
def evaluate(
    run: Run,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A labelled dataset. Else the run's own.")
    ] = None,
    masks: Annotated[Masks | None, typer.Option(help="Else the recipe's choice.")] = None,
    chunk_frames: Annotated[
        int | None, typer.Option(metavar="N", help="Score videos in chunks of N frames, not whole.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    settings: Settings = None,
    device: Device = None,
    processes: Processes = 1,
    build: BuildName = None,
) -> None:
    """Score a run on a validation split, beside a grid and k-means."""
    from course_lib.training import evaluation
    from course_lib.training.monitor import TerminalMonitor

    result = evaluation.evaluate(
        *(run, data, masks, device, TerminalMonitor(), chunk_frames),
        processes=processes,
        build=import_class(build),
        overrides=settings or [],
    )
    report(json.dumps(result.as_json(), indent=2) if as_json else result)


@app.command("import", cls=WithSettings)
def import_(
    checkpoint: Annotated[Path, typer.Argument(help="A .ckpt file of VideoSAUR's code.")],
    recipe: Annotated[str, typer.Option(help="The videosaur- recipe that it was trained as.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The new run's folder.")],
    settings: Settings = None,
) -> None:
    """Make a run of a VideoSAUR checkpoint, without executing anything from it."""
    chosen = get_recipe(recipe, settings or [])

    from course_lib.training.importing import import_checkpoint

    run = import_checkpoint(checkpoint, chosen, out)
    print(f"The run is in {run.path}. Use it with `course segment` or `course evaluate`.")


@app.command()
def export(
    run: Run,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the arrays.")],
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Else the run's own.")] = None,
    split: Annotated[Literal["train", "validation"], typer.Option()] = "train",
    device: Device = None,
    build: BuildName = None,
) -> None:
    """Write the slots, codes and masks of a whole dataset, as NumPy arrays."""
    from course_lib.training import exporting
    from course_lib.training.monitor import TerminalMonitor

    given = (run, out, data, split, device, TerminalMonitor())
    print(f"The arrays are in {exporting.export(*given, build=import_class(build))}.")


@app.command()
def segment(
    run: Run,
    paths: Annotated[list[Path], typer.Argument(help="Photos, videos, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the masks and overlays.")],
    slots: Annotated[int | None, typer.Option(min=1, help="Else as many as in training.")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="Where the slots start.")] = 0,
    device: Device = None,
    build: BuildName = None,
) -> None:
    """Split photos and videos into objects."""
    from course_lib.segmenting.command import segment_paths
    from course_lib.training.monitor import TerminalMonitor

    done, problems = segment_paths(
        run, paths, out, slots, seed, device, TerminalMonitor(), import_class(build)
    )
    failed = f", and {len(problems):,} not" if problems else ""
    print(f"{done:,} segmented into {out}{failed}.")
    if problems:
        sys.exit("\n".join(f"error: {problem}" for problem in problems))


@app.command(cls=WithSettings)
def study(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"TOML files, or of {', '.join(STUDIES)}. Else all.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and tables.")] = Path(
        "runs/studies"
    ),
    full: Annotated[bool, typer.Option("--full", help="At the paper's size, on --data.")] = False,
    data: Data = None,
    settings: Settings = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="How many, from seed 0 on. Else the study's own.")
    ] = None,
    device: Device = None,
    processes: Processes = 1,
    accumulate: Accumulate = 1,
    compile: Compile = None,
) -> None:
    """Train and score the variants of a comparison, or go on with them."""
    from course_lib.studies.runs import run_study, variants_of
    from course_lib.training.monitor import TerminalMonitor

    if full and not names:
        raise CourseError("a full study takes days: name the ones to run")
    chosen, changes = names or list(STUDIES), settings or []
    for name in chosen:  # a mistake fails at once
        variants_of(name, full, changes, data)
    for name in chosen:
        table = run_study(
            *(name, out, data, device, TerminalMonitor()),
            full=full,
            overrides=changes,
            seeds=range(seeds) if seeds else None,
            processes=processes,
            accumulate=accumulate,
            compile=compile,
        )
        print(table)


@app.command()
def download(
    dataset: Annotated[str, typer.Argument(help=f"One of {', '.join(DOWNLOADS)}.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default data/DATASET.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="A folder on the web with the same files.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Don't ask before it starts.")] = False,
) -> None:
    """Fetch and unpack a dataset, or go on with that."""
    from course_lib.data.download.fetching import download as fetch
    from course_lib.training.monitor import TerminalMonitor

    def announce(plan: str) -> None:
        print(plan, flush=True)
        if not yes and sys.stdin.isatty():
            typer.confirm("Go on?", default=True, abort=True)

    print(fetch(dataset, out, mirror, announce, TerminalMonitor().progress))


@app.command()
def recipes(
    recipe: Annotated[
        str | None, typer.Argument(help="Show this recipe's or run's settings.")
    ] = None,
    build: BuildName = None,
) -> None:
    """List the recipes and what they cost, or one recipe's settings."""
    if recipe is None:
        for name, entry in CATALOGUE.items():
            print(f"{name:<18}{entry.summary}\n{'':<18}{entry.cost}")
        return
    chosen = named_recipe(recipe, (), import_class(build))[0]
    print(as_words(flatten(chosen), "\n"))


@app.command()
def cache(
    names: Annotated[
        list[str] | None, typer.Argument(help="Or their first letters. Else all.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove them.")] = False,
) -> None:
    """List or clear the cached features, resized pictures and unpacked datasets."""
    from course_lib.data import cache_contents
    from course_lib.files import course_cache

    entries = cache_contents.chosen_entries(names or [])
    print(f"In {course_cache()}:" if entries else f"Nothing is cached in {course_cache()}.")
    for line in cache_contents.clear(entries) if clear else entries:
        print(line)


@app.command()
def start() -> None:
    """Copy the assignments to my_work/, or update your copies there. Your answers are kept."""
    from course_lib.grading import copies
    from course_lib.grading.assignments import MY_WORK

    for line in copies.start(MY_WORK):
        print(line)


@app.command()
def check(
    notebook: Annotated[
        str | None,
        typer.Argument(help="A notebook, folder or zip, or an assignment's number. Else all."),
    ] = None,
    seconds: Seconds = 30,
) -> None:
    """Run your assignments as they are saved, and show your points."""
    from course_lib.grading.assignments import MY_WORK
    from course_lib.grading.progress import progress

    for line in progress(notebook, MY_WORK, seconds):
        print(line, flush=True)


@app.command()
def grade(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The class's hand-ins, as a folder or a zip.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The table of grades, as CSV.")],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--assignment", help="A name or number. Else all that anyone handed in."),
    ] = None,
    seconds: Seconds = 30,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Kernels at once. Else one a core, up to 8.")
    ] = None,
) -> None:
    """Grade a class. The submissions are code, and run with your rights."""
    from course_lib.grading.classroom import grade_class

    pages = grade_class(folder, out, assignments, seconds, jobs)
    print(f"The grades are in {out}, and the feedback pages in {pages}.")


def main() -> None:
    """Run the command. A problem that the user can fix is shown without a traceback."""
    # Importing torch makes millions of objects, which the collector would keep looking through.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="course")
    except (CourseError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
