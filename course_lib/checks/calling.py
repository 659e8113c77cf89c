"""Calls a learner's function, and turns whatever goes wrong in it into a finding."""

import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any

from course_lib.checks.exercise import Answer, Wrong

PACKAGE = Path(__file__).parents[1]
OFF_LIMITS = tuple(str(PACKAGE / part) for part in ("nn", "models", "metrics", "training"))
REFERENCES = str(PACKAGE / "checks" / "assignments")
UNANSWERED = "is not answered yet. Write it in the cell above, and run both cells again."


def is_ready_made(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(REFERENCES):
        return False  # something that the check supplied is at work
    is_reference = file.startswith(REFERENCES) and "slips" in frame.f_code.co_varnames
    return is_reference or file.startswith(OFF_LIMITS) or "sklearn" in Path(file).parts


def own_work(answer: Answer) -> Answer:
    """The same function, but it is refused if it leaves the work to the library."""

    def watched(*arguments: Any) -> Any:
        borrowed: list[str] = []

        def watch(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and not borrowed and is_ready_made(frame):
                borrowed.append(frame.f_code.co_qualname)

        previous = sys.getprofile()
        sys.setprofile(watch)
        try:
            return answer(*arguments)
        finally:
            sys.setprofile(previous)
            if borrowed:
                raise Wrong(
                    f"calls the library's `{borrowed[0]}`.",
                    "Write it yourself, with torch, einops and scipy.",
                )

    return watched


def explain(error: BaseException, inputs: Mapping[str, Any]) -> Wrong:
    """What was raised, and the last line of the learner's own that it went through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if not frame.filename.startswith((str(PACKAGE), sys.prefix, sys.base_prefix))
    ]
    if isinstance(error, NotImplementedError) and not str(error):
        return Wrong(UNANSWERED, frames[-1].name)
    where = [f"In `{frame.name}`, line {frame.lineno}: `{frame.line}`" for frame in own[-1:]]
    return Wrong(f"raised {type(error).__name__}: {error}", *where, inputs=inputs)
