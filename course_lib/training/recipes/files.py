"""Reads settings from TOML files, in which tables stand for the dots of a key."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from course_lib.errors import CourseError


def is_toml(name: str | Path) -> bool:
    """Whether this names a file, and not a recipe or a study of the course."""
    return Path(name).suffix.lower() == ".toml"


def read_toml(file: str | Path) -> tuple[str, dict[str, Any]]:
    """Read the name of the file's `base` recipe, and all its other entries."""
    try:
        content = tomllib.loads(Path(file).expanduser().read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CourseError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from error
    if not isinstance(base := content.pop("base", None), str) or is_toml(base):
        raise CourseError(
            f'{file} must begin with one of `course recipes`, as in base = "topdown-mini"'
        )
    return base, content


def dotted(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """Flatten nested tables to settings. A table's `kind` is the value of the table's own key."""
    settings: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            settings |= dotted(value, (*path, key))
        else:
            settings[".".join(path if key == "kind" and path else (*path, key))] = value
    return settings
