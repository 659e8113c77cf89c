"""Sliders over a function that returns pictures."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from html import escape
from inspect import signature
from io import BytesIO

import ipywidgets
import numpy as np
from IPython.display import display
from PIL import Image

from course_lib.viz.grids import row
from course_lib.viz.pictures import RGB
from course_lib.viz.style import encode

VIEW = "application/vnd.jupyter.widget-view+json"
PANEL = '<figure style="margin: 4px; text-align: center; line-height: 1.3">{}</figure>'


def panel(caption: str, shown: RGB) -> str:
    """Without matplotlib, which would take ten times as long."""
    buffer = BytesIO()
    Image.fromarray((255 * shown).astype(np.uint8)).save(buffer, "PNG", compress_level=1)
    source = f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"
    style = f"height: {max(len(shown), 180)}px; image-rendering: pixelated"
    text = f'<figcaption style="white-space: pre-line">{escape(caption)}</figcaption>'
    return PANEL.format(f'<img src="{source}" style="{style}" alt="">{text}')


def explorer(
    title: str, draw: Callable[..., Mapping[str, RGB]], **options: Iterable[object]
) -> ipywidgets.VBox:
    """A slider for each argument of `draw`, which starts at that argument's default."""
    defaults = signature(draw).parameters
    sliders = {
        name: ipywidgets.SelectionSlider(
            options=list(values),
            value=defaults[name].default,
            description=name.replace("_", " "),
            style={"description_width": "9em"},
            layout={"width": "36em"},
        )
        for name, values in options.items()
    }
    view = ipywidgets.HTML()

    def redraw(_: object = None) -> None:
        pictures = draw(**{name: slider.value for name, slider in sliders.items()})
        panels = "".join(panel(*item) for item in pictures.items())
        view.value = f'<div style="display: flex; flex-wrap: wrap">{panels}</div>'

    for slider in sliders.values():
        slider.observe(redraw, names="value")
    redraw()
    return ipywidgets.VBox([ipywidgets.HTML(f"<b>{escape(title)}</b>"), *sliders.values(), view])


def explore(
    title: str, draw: Callable[..., Mapping[str, RGB]], **options: Iterable[object]
) -> None:
    """Shows an `explorer`. Where widgets can't run, as on GitHub, its first picture stands in."""
    live = explorer(title, draw, **options)
    still = b64encode(encode(row(f"{title} (sliders appear when you run this)", draw()))).decode()
    show_widget(live, {"image/jpeg": still, "text/plain": title})


def show_widget(widget: ipywidgets.Widget, stand_in: dict[str, str]) -> None:
    """In the form that JupyterLab and Colab both know."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    display({VIEW: view, **stand_in}, raw=True)
