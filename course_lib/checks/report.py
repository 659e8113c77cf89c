"""How a verdict looks in a notebook."""

import re
from html import escape
from typing import Any

import numpy as np
from IPython.display import display
from matplotlib.figure import Figure
from torch import Tensor

from course_lib.checks.exercise import Verdict
from course_lib.colours import SLOT_COLOURS
from course_lib.viz.charts import matrices
from course_lib.viz.style import show

MOST_SHOWN = 72  # of a tensor's numbers


def describe(value: Any) -> str:
    if isinstance(value, int | float):
        return repr(value)
    if isinstance(value, list):
        return f"a list of {len(value)}"
    if not isinstance(value, Tensor):
        return "supplied by the check"
    if value.numel() > MOST_SHOWN:
        return f"a tensor {list(value.shape)}"
    numbers = (value.double() if value.is_floating_point() else value).numpy()
    return np.array2string(numbers, precision=4, suppress_small=True, separator=", ")


def evidence(verdict: Verdict) -> str:
    named = dict(verdict.inputs)
    if verdict.compared is not None:
        _, named["expected"], named["yours"] = verdict.compared
    width = max(map(len, named), default=0) + 2
    return "\n".join(
        f"{name:<{width}}" + re.sub(r"\n+", "\n" + " " * width, describe(value))
        for name, value in named.items()
    )


def picture(verdict: Verdict) -> Figure | None:
    """Two small results side by side, where they have more than one row."""
    if verdict.draw is not None:
        return verdict.draw()
    if verdict.compared is None:
        return None
    name, expected, actual = verdict.compared
    if expected.shape != actual.shape or expected.squeeze().ndim < 2 or expected.numel() > 400:
        return None
    expected, actual = (x.squeeze().flatten(end_dim=-2).double() for x in (expected, actual))
    panels = {"expected": expected, "yours": actual, "difference": (actual - expected).abs()}
    return matrices(name.replace("`", ""), panels, rows="", columns="")


def sentences(name: str, verdict: Verdict) -> list[str]:
    return [f"`{name}` {verdict.headline}", *verdict.hints]


def report(name: str, verdict: Verdict) -> None:
    said, shown = sentences(name, verdict), evidence(verdict)
    if verdict.inputs:
        shown += f"\n\nTo try this input: {name}(*last_input())"
    mark, colour = ("✓", SLOT_COLOURS[2]) if verdict.passed else ("✗", SLOT_COLOURS[1])
    first, *rest = (re.sub("`([^`]*)`", r"<code>\1</code>", escape(line)) for line in said)
    html = (
        f'<div style="border-left: 4px solid {colour}; padding: 0.3em 0.8em">'
        f"<p><b>{mark}</b> {first}</p>{''.join(f'<p>{line}</p>' for line in rest)}"
        f"{f'<pre>{escape(shown)}</pre>' if shown else ''}</div>"
    )
    text = "\n\n".join([*said, shown]).strip()
    # The grader gives points only where it finds this metadata.
    display({"text/html": html, "text/plain": text}, raw=True, metadata={"passed": verdict.passed})
    if (figure := picture(verdict)) is not None:
        show(figure)
