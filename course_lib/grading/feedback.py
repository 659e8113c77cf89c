"""A learner's feedback page. Everything that a learner wrote, or could have, is escaped."""

from collections.abc import Sequence
from html import escape

from course_lib.grading.marks import Mark, Marked

HEAD = """<!DOCTYPE html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em }
section { border-left: 4px solid #E69F00; padding: 0 1em; margin: 1em 0 }
section.full { border-color: #009E73 }
pre { white-space: pre-wrap; background: #f4f4f4; padding: 0.7em }
img { max-width: 100% }
</style>
"""


def out_of(points: float, possible: float) -> str:
    return f"{points:g} / {possible:g}"


def exercise_html(mark: Mark, marked: Marked) -> str:
    cells = marked.submission.cells
    answers = [cell.source for cell in cells if f"def {mark.exercise}(" in cell.source]
    parts = [f"<h3>{escape(mark.exercise)}: {out_of(mark.points, mark.possible)}</h3>"]
    for text in mark.message.split("\n\n"):
        tag = "pre" if "\n" in text else "p"
        parts.append(f"<{tag}>{escape(text)}</{tag}>")
    if mark.picture:
        source = f"data:image/jpeg;base64,{escape(mark.picture)}"
        parts.append(f'<img alt="The result that the check saw" src="{source}">')
    for answer in answers:
        parts.append(f"<details><summary>Your code</summary><pre>{escape(answer)}</pre></details>")
    return f'<section class="{"full" * (mark.points == mark.possible)}">{"".join(parts)}</section>'


def feedback_page(learner: str, results: Sequence[Marked]) -> str:
    total = out_of(sum(r.points for r in results), sum(r.possible for r in results))
    name = escape(learner)
    parts = [HEAD, f"<title>Feedback for {name}</title><h1>{name}: {total}</h1>"]
    for marked in results:
        title = escape(marked.submission.assignment.name)
        parts.append(f"<h2>{title}: {out_of(marked.points, marked.possible)}</h2>")
        parts += [f"<p><b>Note:</b> {escape(problem)}</p>" for problem in marked.problems]
        if marked.submission.path is not None:
            parts += [exercise_html(mark, marked) for mark in marked.marks]
    return "\n".join(parts)
