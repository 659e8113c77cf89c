"""Tables that read well in JupyterLab and on GitHub."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from IPython.display import display

from course_lib.training.scores import Evaluation
from course_lib.training.study_tables import mean_and_spread

Cells = Mapping[str, Any]


def table_html(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in [("th", rows[0]), *(("td", row) for row in rows[1:])]
    ]
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def scores_html(evaluation: Evaluation) -> str:
    return f"{table_html(evaluation.rows())}<p>{escape(' '.join(evaluation.notes()))}</p>"


def show_scores(evaluation: Evaluation) -> None:
    display({"text/html": scores_html(evaluation), "text/plain": str(evaluation)}, raw=True)


def as_text(cells: Cells | Sequence[Cells], digits: int) -> dict[str, str]:
    if isinstance(cells, Mapping):
        return {k: f"{v:.{digits}f}" if isinstance(v, float) else str(v) for k, v in cells.items()}
    columns = {key: [run[key] for run in cells] for key in cells[0]}
    return {k: mean_and_spread(v, digits) for k, v in columns.items()}


def show_table(named: Mapping[str, Cells | Sequence[Cells]], digits: int = 1) -> None:
    """A row for each name. A list of several runs' cells is shown as their mean and deviation."""
    texts = {name: as_text(cells, digits) for name, cells in named.items()}
    rows = [["", *next(iter(texts.values()))], *([n, *t.values()] for n, t in texts.items())]
    show_rows(rows)


def show_rows(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header."""
    text = "\n".join(" | ".join(row) for row in rows)
    display({"text/html": table_html(rows), "text/plain": text}, raw=True)
