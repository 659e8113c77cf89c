"""A study's table as a picture in which every seed shows."""

from matplotlib.figure import Figure

from course_lib.colours import SLOT_COLOURS
from course_lib.training.scores import COLUMNS
from course_lib.training.study_tables import BASELINES, METRICS, StudyTable
from course_lib.viz.charts import chart


def seed_dots(table: StudyTable) -> Figure:
    """The baselines are those of the last variant's backbone."""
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
        axis.set(xlabel=f"{COLUMNS[metric]} (%)", ylim=(len(variants) - 0.5, -0.5))
        axis.grid(axis="y", alpha=0.25)
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure
