"""Writing a file so that no interruption leaves half of it."""

import os
from pathlib import Path

from course_lib.errors import CourseError


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old file or the new one, wherever the writer is stopped."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise CourseError(f"cannot write {path}: {error.strerror}") from error
