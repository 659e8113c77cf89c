"""The metrics log as curves."""

from matplotlib.figure import Figure

from course_lib.colours import SLOT_COLOURS
from course_lib.training.monitor import Record

TITLES = {
    "reconstruction": ("Reconstruction loss", "mean squared error"),
    "similarity": ("Similarity loss", "cross-entropy"),
    "next_frame": ("Next-frame loss", "mean squared error"),
    "flow": ("Flow loss", "mean squared error"),
    "quantization": ("Quantization loss", "mean squared error"),
    "perplexity": ("Codes in use", "perplexity"),
}


def curves(history: list[Record]) -> Figure:
    keys = [key for key in TITLES if key in history[0]]
    figure = Figure(figsize=(2.7 * (len(keys) + 1), 2.7), layout="constrained")
    figure.suptitle("Training curves")
    *axes, timing = figure.subplots(1, len(keys) + 1, subplot_kw={"xlabel": "step"})
    steps = [record["step"] for record in history]
    for axis, key in zip(axes, keys, strict=True):
        axis.plot(steps, [record[key] for record in history], color=SLOT_COLOURS[0])
        axis.set(title=TITLES[key][0], ylabel=TITLES[key][1])
    for key, label, colour in zip(
        ("step_seconds", "data_seconds"), ("whole step", "getting data"), SLOT_COLOURS, strict=False
    ):
        timing.plot(steps, [1000 * record[key] for record in history], label=label, color=colour)
    timing.set(title="Time per step", ylabel="milliseconds", ylim=(0, None))
    timing.legend(frameon=False, fontsize=8)
    for axis in figure.axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.locator_params(axis="x", nbins=4)
    return figure
