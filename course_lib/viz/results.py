"""Shows results as tables that read well in JupyterLab and on GitHub, and a study seed by seed."""

import platform
import shutil
from collections.abc import Mapping, Sequence
from html import escape
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from IPython.display import display
from matplotlib.figure import Figure

from course_lib.colours import SLOT_COLOURS
from course_lib.studies.tables import METRICS, StudyTable, mean_and_spread
from course_lib.training.evaluation.scores import BASELINES, Evaluation
from course_lib.training.hardware import Hardware
from course_lib.viz.charts import chart

Cells = Mapping[str, Any]

NEEDED_GIGABYTES = 5


def as_text(cells: Cells | Sequence[Cells], digits: int) -> dict[str, str]:
    """Write one row's cells. Those of several runs become their mean and deviation."""
    if isinstance(cells, Mapping):
        return {k: f"{v:.{digits}f}" if isinstance(v, float) else str(v) for k, v in cells.items()}
    return {key: mean_and_spread((run[key] for run in cells), digits) for key in cells[0]}


def show_table(
    table: pd.DataFrame | Mapping[str, Cells | Sequence[Cells]], digits: int = 1, note: str = ""
) -> None:
    """Display a table in full, with a note below it.

    table: a data frame, or each row's name and cells. A list of several runs' cells is shown as
    their mean and deviation.
    """
    if not isinstance(table, pd.DataFrame):
        table = pd.DataFrame([as_text(cells, digits) for cells in table.values()], list(table))
    numbers = {"float_format": f"{{:.{digits}f}}".format, "na_rep": ""}
    with pd.option_context("display.max_colwidth", None):
        html, text = table.to_html(border=0, **numbers), table.to_string(**numbers)
    if note:
        html, text = f"{html}<p>{escape(note)}</p>", f"{text}\n\n{note}"
    display({"text/html": html, "text/plain": text}, raw=True)


def show_scores(evaluation: Evaluation) -> None:
    """Display a run's scores beside the baselines', and say what was scored."""
    show_table(evaluation.table(), note=" ".join(evaluation.notes()))


def seed_dots(table: StudyTable) -> Figure:
    """Plot a study's scores, with a row for each variant and a dot for each seed.

    The baselines are those of the last variant's backbone.
    """
    variants = table.variants
    figure, axes = chart(table.question, len(METRICS), 1.6 + 0.36 * len(variants))
    figure.set_figwidth(10)
    for axis, metric in zip(axes, METRICS, strict=True):
        for place, variant in enumerate(variants):
            scores = table.scores(variant, metric)
            label = None if place else "one seed"
            axis.plot(scores, [place] * len(scores), "o", c=SLOT_COLOURS[0], alpha=0.6, label=label)
            summary, edge = table.summary(variant, metric), axis.get_yaxis_transform()
            axis.text(1.02, place, summary, transform=edge, va="center", size=9)
        for (key, name), style in zip(BASELINES.items(), ("--", ":"), strict=True):
            level = table.mean(variants[-1], f"{key}_{metric}")
            axis.axvline(level, color="grey", linestyle=style, label=name)
        axis.set_yticks(range(len(variants)), variants if axis is axes[0] else [])
        axis.set(xlabel=f"{METRICS[metric]} (%)", ylim=(len(variants) - 0.5, -0.5))
        axis.grid(axis="y", alpha=0.25)
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def show_setup() -> None:
    """Display what this computer has, and whether it is enough for the course."""
    cpu, best = Hardware.choose("cpu"), Hardware.choose()
    free = shutil.disk_usage(Path.home()).free / 1e9
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "timm", "ipywidgets"))
    found = {
        "Python": (platform.python_version(), "Fine."),
        "Libraries": (libraries, "Fine."),
        "CPU": (
            f"{torch.get_num_threads()} threads, {'with' if cpu.bf16 else 'no'} bf16 instructions",
            "Fine." if cpu.bf16 else "Fine. The backbone will run in fp32, which is slower.",
        ),
        "GPU": (
            "none" if best == cpu else str(best),
            "The lessons need none." if best == cpu else "The training notebooks will use it.",
        ),
        "Free disk": (
            f"{free:.0f} GB",
            "Fine." if free > NEEDED_GIGABYTES else f"Training wants {NEEDED_GIGABYTES} GB.",
        ),
    }
    show_table({name: {"Found": has, "Verdict": says} for name, (has, says) in found.items()})
