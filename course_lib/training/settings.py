"""Recipes as flat `key=value` settings: the form of overrides, of run folders and of tables.

Keys are dotted paths, such as `model.slots.count`. A field that can hold one of several parts,
such as `model.decoder`, takes the part's kind as its value.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from difflib import get_close_matches
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from course_lib.errors import CourseError

Config = TypeVar("Config")
Overrides = Mapping[str, Any] | Iterable[str] | str

# Every other number must be above zero.
MAY_BE_ZERO = {"seed", "warmup_steps", "upsamplings", "input_masking", "key_positions"}
MAY_BE_ZERO |= {"similarity", "reconstruction", "next_frame", "flow", "channel_mixing"}
BELOW_ONE = {"beta2", "ema_decay", "input_masking"}


def flatten(config: Any) -> dict[str, Any]:
    settings = {}
    for field in fields(config):
        value = getattr(config, field.name)
        if not is_dataclass(value):
            settings[field.name] = value
            continue
        if hasattr(value, "kind"):
            settings[field.name] = value.kind
        settings |= {f"{field.name}.{key}": inner for key, inner in flatten(value).items()}
    return settings


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """From a mapping, a list of `key=value`, or one string of them separated by spaces."""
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
    settings = parse_overrides(overrides)
    # A part's kind comes before its fields, in whatever order they were given.
    for key in sorted(settings, key=lambda key: key.count(".")):
        known = flatten(config)
        if key not in known:
            raise CourseError(f"unknown key {key!r}; {suggest(key, known)}")
        config = _replace(config, key.split("."), settings[key], key)
    return config


def suggest(key: str, known: Mapping[str, Any]) -> str:
    parent = key.rpartition(".")[0]
    if parent in known and known[parent] is None:
        return f"{parent} is off in this recipe"
    close = [name for name in known if key in name.split(".") or name.startswith(f"{key}.")]
    close = close or get_close_matches(key, known, n=2)
    if close:
        return f"did you mean {' or '.join(close)}?"
    return "`course recipes RECIPE` lists the keys"


def _replace(config: Any, path: list[str], value: Any, key: str) -> Any:
    name, *rest = path
    current = getattr(config, name)
    if rest:
        return replace(config, **{name: _replace(current, rest, value, key)})
    converted = _convert(value, get_type_hints(type(config))[name], key)
    if is_dataclass(converted) and type(converted) is type(current):
        return config  # naming the kind that it already has keeps the part's fields
    return replace(config, **{name: converted})


def _convert(value: Any, annotation: Any, key: str) -> Any:
    if annotation is str:
        return str(value)
    options = [annotation] if get_origin(annotation) in (None, Literal) else get_args(annotation)
    words: dict[str, Any] = {}
    expected = []
    for option in options:
        if option is int or option is float:
            name = key.rpartition(".")[2]
            number = _number(value, option, name)
            if number is not None:
                return number
            low = "of 0 or more" if name in MAY_BE_ZERO else "above 0"
            high = " and below 1" if name in BELOW_ONE else ""
            expected.append(f"a {'whole ' if option is int else ''}number {low}{high}")
        elif option is bool:
            words |= {"true": True, "false": False}
        elif option is type(None):
            words["none"] = None
        elif is_dataclass(option):
            part: Any = option
            words[part.kind] = part()
        else:
            words |= {word: word for word in get_args(option)}
    # papermill reads its parameters as YAML, where `on` and `off` become booleans.
    word = str(value).lower()
    if "on" in words:
        word = {"true": "on", "false": "none", "off": "none"}.get(word, word)
    if word not in words:
        raise CourseError(f"{key} must be {' or '.join([*expected, *words])}, not {value!r}")
    return words[word]


def _number(value: Any, kind: type, name: str) -> int | float | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    if not math.isfinite(number) or (kind is int and not (number.is_integer() and number < 2**53)):
        return None
    above = number >= 0 if name in MAY_BE_ZERO else number > 0
    if not above or (name in BELOW_ONE and number >= 1):
        return None
    return int(number) if kind is int else number
