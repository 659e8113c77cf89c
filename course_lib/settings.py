"""Frozen dataclasses as flat `key=value` settings: the form of overrides and of run folders.

Keys are dotted paths, such as `model.slots.count`. A field that can hold one of several parts,
such as `model.decoder`, takes the part's `kind` as its value. pydantic checks all other values
against their fields' annotations.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_type_hints

from course_lib.errors import CourseError

Config = TypeVar("Config")
Overrides = Mapping[str, Any] | Iterable[str] | str


class Bounds:
    """Limits a number as `pydantic.Field` does, without importing pydantic until it is needed."""

    def __init__(self, **limits: float) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> Any:
        return {**handler(source), **self.limits}


PositiveInt = Annotated[int, Bounds(gt=0)]
NonNegativeInt = Annotated[int, Bounds(ge=0)]
PositiveFloat = Annotated[float, Bounds(gt=0)]
NonNegativeFloat = Annotated[float, Bounds(ge=0)]
BelowOne = Annotated[float, Bounds(ge=0, lt=1)]


def flatten(config: Any) -> dict[str, Any]:
    """List every setting of a config by its dotted key."""
    settings = {}
    for field in fields(config):
        value = getattr(config, field.name)
        if not is_dataclass(value):
            settings[field.name] = value
            continue
        if hasattr(value, "kind") or get_args(_annotations(config.__class__)[field.name]):
            settings[field.name] = getattr(value, "kind", "on")
        settings |= {f"{field.name}.{key}": inner for key, inner in flatten(value).items()}
    return settings


def changed_settings(config: Any, base: Any) -> dict[str, Any]:
    """List the fewest settings that turn `base` into `config`."""
    changes: dict[str, Any] = {}
    for key, value in flatten(config).items():
        if (known := flatten(base)).get(key, ...) != value:
            changes[key] = value
            base = assign(base, {key: value}) if key in known else base
    return changes


def as_words(settings: Mapping[str, Any], separator: str = " ") -> str:
    """Write settings as they are given on the command line."""
    return separator.join(
        f"{key}={value if isinstance(value, str) else str(value).lower()}"
        for key, value in settings.items()
    )


def is_storable(config: Any, defaults: Any) -> bool:
    """Whether the config can be made again from its settings and these defaults."""
    try:
        return assign(defaults, flatten(config)) == config
    except CourseError:
        return False


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Read a mapping, a list of `key=value`, or one string of them separated by spaces."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for item in overrides.split() if isinstance(overrides, str) else overrides:
        key, equals, value = item.partition("=")
        if not equals:
            raise CourseError(f"a setting is written KEY=VALUE, not {item!r}")
        parsed[key.strip()] = value.strip()
    return parsed


def override(config: Config, overrides: Overrides) -> Config:
    """Return a copy of the config with some settings changed, converted and checked."""
    return assign(config, parse_overrides(overrides), _validate)


def assign(
    config: Config,
    settings: Mapping[str, Any],
    convert: Callable[[Any, Any, str], Any] = lambda value, annotation, key: value,
) -> Config:
    """Return a copy of the config with some settings changed, to values that need no check."""

    def replaced(part: Any, name: str, *rest: str) -> Any:
        current = getattr(part, name)
        if rest:
            return replace(part, **{name: replaced(current, *rest)})
        annotation = _annotations(part.__class__)[name]
        options = get_args(annotation) or [annotation]
        if not any(isinstance(option, type) and is_dataclass(option) for option in options):
            return replace(part, **{name: convert(settings[key], annotation, key)})
        chosen = _choose_part(settings[key], options, key)
        # Naming the kind that it already has keeps the part's fields.
        return part if type(chosen) is type(current) else replace(part, **{name: chosen})

    # A part's kind comes before its fields, in whatever order they were given.
    for key in sorted(settings, key=lambda key: key.count(".")):
        if key not in (known := flatten(config)):
            raise CourseError(f"unknown key {key!r}; {_suggest(key, known)}")
        config = replaced(config, *key.split("."))
    return config


@cache
def _annotations(config_class: Any) -> dict[str, Any]:
    return get_type_hints(config_class, include_extras=True)


def _suggest(key: str, known: Mapping[str, Any]) -> str:
    parent = key.rpartition(".")[0]
    if parent in known and known[parent] is None:
        return f"{parent} is off in this recipe"
    close = [name for name in known if key in name.split(".") or name.startswith(f"{key}.")]
    close = close or get_close_matches(key, known, n=2)
    if close:
        return f"did you mean {' or '.join(close)}?"
    return "`course recipes RECIPE` lists the keys"


def _choose_part(value: Any, options: Iterable[Any], key: str) -> Any:
    kinds = {
        "none" if part is type(None) else getattr(part, "kind", "on"): part for part in options
    }
    word = str(value).lower()
    if "on" in kinds:  # papermill reads its parameters as YAML, where `on` and `off` are booleans
        word = {"true": "on", "false": "none", "off": "none"}.get(word, word)
    if word not in kinds:
        raise CourseError(f"{key} should be {' or '.join(kinds)}, not {value!r}")
    return kinds[word]()


@cache
def _adapter(annotation: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(annotation, config={"allow_inf_nan": False})


def _validate(value: Any, annotation: Any, key: str) -> Any:
    if annotation is str:
        return str(value)
    readings: list[Any] = (
        [value] if isinstance(value, list | tuple | dict) else [str(value), str(value).lower()]
    )
    if str(value).lower() == "none":
        readings.insert(0, None)
    with suppress(TypeError, ValueError):
        readings.append(float(str(value)))  # so that 1e3 is a whole number
    problems = []
    for reading in readings:
        try:
            return _adapter(annotation).validate_python(reading)
        except ValueError as error:
            problems.append(error.errors()[0]["msg"])  # type: ignore[attr-defined]
    expected = re.sub(r"^Input |, (unable|got) .*", "", problems[-1])
    raise CourseError(f"{key} {expected}, not {value!r}")
