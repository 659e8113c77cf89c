"""Scores as a table that reads well in JupyterLab and on GitHub."""

from html import escape

from IPython.display import display

from course_lib.training.scores import Evaluation


def scores_html(evaluation: Evaluation) -> str:
    header, *rows = evaluation.rows()
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in [("th", header), *(("td", row) for row in rows)]
    ]
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table>{table}</table><p>{escape(' '.join(evaluation.notes()))}</p>"


def show_scores(evaluation: Evaluation) -> None:
    display({"text/html": scores_html(evaluation), "text/plain": str(evaluation)}, raw=True)
