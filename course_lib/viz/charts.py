"""Lines, bars, small matrices, points in the plane, and training curves."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from torch import Tensor

from course_lib.colours import SLOT_COLOURS
from course_lib.training.evaluation.scores import BASELINES, COLUMNS
from course_lib.training.monitor import VALIDATION, Record
from course_lib.viz.pictures import PALETTE, RGB

MOST_DIGITS = 150  # a matrix with more entries than this is shown by colour alone
TIMINGS = {"step_seconds": "whole step", "data_seconds": "getting data"}
NOT_LOSSES = {"step", "loss", "learning_rate", *TIMINGS}
TITLES = {  # and units, of the curves of a metrics log
    "reconstruction": ("Reconstruction loss", "mean squared error"),
    "similarity": ("Similarity loss", "cross-entropy"),
    "next_frame": ("Next-frame loss", "mean squared error"),
    "flow": ("Flow loss", "mean squared error"),
    "quantization": ("Quantization loss", "mean squared error"),
    "perplexity": ("Codes in use", "perplexity"),
}


def chart(title: str, count: int = 1, height: float = 3.2) -> tuple[Figure, Sequence[Axes]]:
    """Make a titled figure with `count` empty panels side by side."""
    figure = Figure(figsize=(max(7, 4.2 * count), height), layout="constrained")
    figure.suptitle(title)
    axes = figure.subplots(1, count, squeeze=False)[0]
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def lines(
    title: str,
    x_label: str,
    x: Iterable[float],
    panels: Mapping[str, Mapping[str, Any]],
    log_x: bool = False,
) -> Figure:
    """Plot a panel for each y label, and in it a line for each name.

    A line is a value for each x; or a row of them for each seed, drawn as their mean and range.
    """
    figure, axes = chart(title, len(panels))
    places = list(x)
    few = len(places) <= 10
    for axis, (y_label, named) in zip(axes, panels.items(), strict=True):
        for (name, values), colour in zip(named.items(), SLOT_COLOURS, strict=False):
            seeds = np.atleast_2d(np.array(values, dtype=float))
            axis.plot(places, seeds.mean(0), "o-" if few else "-", color=colour, label=name, ms=4)
            axis.fill_between(places, seeds.min(0), seeds.max(0), color=colour, alpha=0.25, lw=0)
        axis.set(xlabel=x_label, ylabel=y_label, xscale="log" if log_x else "linear")
        if few:
            axis.minorticks_off()
            axis.set_xticks(places, [f"{place:g}" for place in places])
        if len(named) > 1:
            axis.legend(loc=(0, 1.01), ncols=3, frameon=False, fontsize=9)
    return figure


def bars(title: str, panels: Mapping[str, Mapping[str, float]]) -> Figure:
    """Plot a panel for each unit, and in it a bar for each name."""
    figure, axes = chart(title, len(panels), 1.2 + 0.35 * max(map(len, panels.values())))
    for axis, (unit, named) in zip(axes, panels.items(), strict=True):
        drawn = axis.barh(list(named), list(named.values()), color=SLOT_COLOURS[0])
        digits = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in named.values()]
        axis.bar_label(drawn, digits, padding=3, fontsize=9)
        axis.set(xlabel=unit, xmargin=0.18)
        axis.invert_yaxis()
    return figure


def matrices(title: str, named: Mapping[str, Tensor], rows: str, columns: str) -> Figure:
    """Plot matrices, each on its own scale of colours, and with its numbers if there is room."""
    figure, axes = chart(title, len(named), 1.5 + 0.3 * min(max(map(len, named.values())), 8))
    figure.set_figwidth(min(figure.get_figwidth(), 10.5))
    for axis, (name, matrix) in zip(axes, named.items(), strict=True):
        values = matrix.detach().double().numpy()
        drawn = axis.imshow(values, cmap="Blues", aspect="auto", interpolation="nearest")
        axis.set(xlabel=columns, ylabel=rows)
        axis.set_title(name, fontsize=10)
        if values.size > MOST_DIGITS:
            figure.colorbar(drawn, ax=axis)
            axis.locator_params(integer=True)
            continue
        axis.set(xticks=range(values.shape[1]), yticks=range(len(values)))
        axis.xaxis.set_visible(values.shape[1] > 1)  # a vector has only one axis
        axis.yaxis.set_visible(len(values) > 1)
        for (y, x), value in np.ma.ndenumerate(np.ma.masked_invalid(values)):
            colour = "white" if np.asarray(drawn.norm(value)) > 0.6 else "black"
            text = f"{round(value, 2) + 0.0:g}"  # the sum turns -0 into 0
            axis.text(x, y, text, ha="center", va="center", color=colour, size=9)
    return figure


def as_picture(figure: Figure) -> RGB:
    """Render a figure to an RGB array."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3] / 255


def plane(points: Tensor, centres: Tensor, shares: Tensor, reach: float = 4.0) -> RGB:
    """Draw points [point, 2] in the colours of their shares [centre, point], and the centres."""
    figure = Figure(figsize=(2.4, 2.4))
    axis = figure.add_axes((0.01, 0.01, 0.98, 0.98), xticks=[], yticks=[])
    axis.set(xlim=(-reach, reach), ylim=(-reach, reach))
    colours = PALETTE[np.arange(len(centres)) % len(PALETTE)]
    mixed = (shares.detach().double().numpy().T @ colours).clip(0, 1)
    (x, y), (centre_x, centre_y) = points.detach().numpy().T, centres.detach().numpy().T
    axis.scatter(x, y, c=mixed, s=12, linewidths=0)
    axis.scatter(centre_x, centre_y, c=colours, s=130, marker="X", edgecolors="black")
    return as_picture(figure)


def bar_picture(named: Mapping[str, float], unit: str) -> RGB:
    """Draw a bar for each name, quickly enough for a widget."""
    figure = Figure(figsize=(6, 2))
    axis = figure.add_axes((0.25, 0.02, 0.73, 0.96), xticks=[], xmargin=0.3, frame_on=False)
    drawn = axis.barh(list(named), list(named.values()), color=SLOT_COLOURS[0])
    axis.bar_label(drawn, fmt=f"%.2f {unit}", padding=3)
    axis.invert_yaxis()
    return as_picture(figure)


def validation_curves(figure: SubFigure, records: list[Record]) -> None:
    """Plot the model's validation scores beside those of both baselines."""
    steps, methods = [record["step"] for record in records], {"model": "model"} | BASELINES
    axes = figure.subplots(1, 2, subplot_kw={"xlabel": "step", "ylabel": "percent"})
    for axis, metric in zip(axes, ("fg_ari", "mbo"), strict=True):
        for (method, label), colour in zip(methods.items(), SLOT_COLOURS, strict=False):
            scores = [100 * record[f"{VALIDATION}{metric}/{method}"] for record in records]
            style = "o-" if method == "model" else ".--"
            axis.plot(steps, scores, style, label=label, color=colour, markersize=4)
        axis.set_title(f"Validation {COLUMNS[metric]}")
    axis.legend(frameon=False, fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))


def curves(history: list[Record]) -> Figure:
    """Plot every loss of a metrics log, the time per step, and any validation scores."""
    logged = dict.fromkeys(key for record in history for key in record)
    keys = [key for key in logged if key not in NOT_LOSSES and not key.startswith(VALIDATION)]
    validated = [record for record in history if f"{VALIDATION}mbo/model" in record]
    rows = 2 if validated else 1
    figure = Figure(figsize=(2.7 * (len(keys) + 1), 2.7 * rows), layout="constrained")
    figure.suptitle("Training curves")
    top, *bottom = figure.subfigures(rows, squeeze=False).flat
    *axes, timing = top.subplots(1, len(keys) + 1, subplot_kw={"xlabel": "step"})
    if validated:
        validation_curves(bottom[0], validated)
    steps = [record["step"] for record in history]
    for axis, key in zip(axes, keys, strict=True):
        axis.plot(steps, [record.get(key, np.nan) for record in history], color=SLOT_COLOURS[0])
        title, unit = TITLES.get(key, (key, "loss"))
        axis.set_title(title, parse_math=False)
        axis.set_ylabel(unit)
    for (key, label), colour in zip(TIMINGS.items(), SLOT_COLOURS, strict=False):
        timing.plot(steps, [1000 * record[key] for record in history], label=label, color=colour)
    timing.set(title="Time per step", ylabel="milliseconds", ylim=(0, None))
    timing.legend(frameon=False, fontsize=8)
    for axis in figure.axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.locator_params(axis="x", nbins=4)
    return figure
