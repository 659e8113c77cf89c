"""The text files that datasets describe themselves with."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from course_lib.errors import CourseError


def read_list(file: Path) -> list[str]:
    """The first word of each line that has one."""
    try:
        lines = file.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise CourseError(f"cannot read the split list {file}: {error.strerror}") from error
    except UnicodeError as error:
        raise CourseError(f"cannot read the split list {file}: it is not UTF-8 text") from error
    if not (entries := [line.split()[0] for line in lines if line.strip()]):
        raise CourseError(f"{file} lists nothing")
    return entries


@contextmanager
def opened_json(
    file: Path, kind: str, hook: Callable[[dict[str, Any]], Any] | None = None
) -> Iterator[Any]:
    """Yields the content. If a field is missing or of another type, the error names the file."""
    try:
        yield json.loads(file.read_bytes(), object_hook=hook)
    except OSError as error:
        raise CourseError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise CourseError(f"{file} is not {kind}: {error!r}") from error
