"""Reads settings, and checks each one's type and range."""

import difflib
import json
import math
import operator
import re
import statistics
import tomllib
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from os import PathLike, fspath
from pathlib import Path
from typing import Any, get_args

from metalearn.errors import InputError
from metalearn.runs.settings.schema import FIELDS, Config, Reading, names_in

ARGUMENTS = "method_arguments"
"""The one setting that may be given as a table."""

_LIMITS = {
    "least": ("at least", operator.ge),
    "above": ("above", operator.gt),
    "most": ("at most", operator.le),
    "below": ("below", operator.lt),
}
_COUNT = int | str
_KINDS: dict[Any, tuple[str, Any]] = {
    bool: ("true or false", bool),
    int: ("a whole number", Integral),
    _COUNT: ("a whole number, or a range such as 5-20", Integral),
    float: ("a number", Real),
    str: ("text", str),
}


def flag(name: str) -> str:
    """A setting's name as it is typed on the command line."""
    return "--" + name.replace("_", "-")


def read_config_file(path: str | PathLike[str]) -> dict[str, Any]:
    """The settings in a flat TOML file. Keys may be written with - or _."""
    return with_underscores(read_toml(path, "config file"), path)


def read_toml(path: str | PathLike[str], kind: str) -> dict[str, Any]:
    """The content of a file, which messages call a `kind`."""
    try:
        return tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read the {kind} {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from error


def with_underscores(entries: Mapping[str, Any], path: object) -> dict[str, Any]:
    """Settings whose names were written with - or _, under their own names."""
    settings = {key.strip().replace("-", "_"): value for key, value in entries.items()}
    if len(settings) < len(entries):
        raise InputError(f"{path} gives a setting twice, once with - and once with _. Keep one.")
    return settings


def all_checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, if each is known, has the right type and is in range."""
    check_known(settings)
    return {name: checked(name, value) for name, value in settings.items()}


def check_known(names: Iterable[str]) -> None:
    """Raises `InputError` for a name that is no setting."""
    if unknown := [name for name in names if name not in FIELDS]:
        raise InputError(f"There is no setting {unknown[0]!r}. {_suggest(unknown[0], FIELDS)}")


def checked(name: str, value: Any) -> Any:
    """One setting's value, if it has the right type and is in range."""
    field = FIELDS[name]
    value = fspath(value) if isinstance(value, PathLike) else value
    value = value.strip() if isinstance(value, str) else value
    value = _as_json_object(value) if name == ARGUMENTS else value
    if field.type == _COUNT:
        if isinstance(value, str | list | tuple):
            return _checked_range(name, value)
    elif choices := get_args(field.type):
        if value not in choices:
            raise InputError(
                f"{flag(field.name)} must be one of {', '.join(choices)}, not {value!r}."
            )
        return value
    description, kind = _KINDS[field.type]
    mistyped = not isinstance(value, kind) or isinstance(value, bool) != (kind is bool)
    if mistyped or (kind is Real and not math.isfinite(value)):
        raise InputError(f"{flag(field.name)} must be {description}, not {value!r}.")
    for limit, (words, holds) in _LIMITS.items():
        if limit in field.metadata and not holds(value, field.metadata[limit]):
            raise InputError(
                f"{flag(field.name)} must be {words} {field.metadata[limit]}, not {value}."
            )
    if kind is Integral and value >= 2**31:
        raise InputError(f"{flag(name)} must be below {2**31}, not {value}.")
    if kind is str and value.encode(errors="replace").decode() != value:
        raise InputError(f"{flag(name)} is not valid Unicode: {value!r}. Rename it.")
    return type(getattr(Config, field.name))(value)


def count_of(value: int | str) -> int | tuple[int, int]:
    """Checked ways or shots, as a `TaskSource` takes them."""
    if not isinstance(value, str):
        return value
    least, most = map(int, value.split("-"))
    return least, most


def most_of(value: int | str) -> int:
    """The most that checked ways or shots can be."""
    return int(str(value).rpartition("-")[2])


def mean_ways(value: int | str) -> float:
    """The number of classes at which guessing does as well as it does on these, on average."""
    if isinstance(count := count_of(value), int):
        return count
    return statistics.harmonic_mean(range(count[0], count[1] + 1))


def _checked_range(name: str, value: Any) -> int | str:
    """Equal ranges give equal text, however they were written."""
    text = value if isinstance(value, str) else "-".join(map(str, value))
    if not (ends := re.fullmatch(r"(\d{1,9}) *[-–] *(\d{1,9})", text)):
        raise InputError(f"{flag(name)} must be {_KINDS[_COUNT][0]}, not {value!r}.")
    least, most = (checked(name, int(end)) for end in ends.groups())
    if least > most:
        raise InputError(f"{flag(name)} must have the least first, as in {most}-{least}.")
    return least if least == most else f"{least}-{most}"


def _as_json_object(value: Any) -> str:
    """Equal arguments give equal text, however they were written."""
    try:
        arguments = json.loads(value or "{}") if isinstance(value, str) else value
        return json.dumps({**arguments}, sort_keys=True, allow_nan=False) if arguments != {} else ""
    except (TypeError, ValueError) as error:
        raise InputError(
            f'--method-arguments must be a JSON object, such as {{"strength": 0.1}}, not {value!r}.'
        ) from error


def _suggest(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else "`metalearn run --help` lists them."


def only_reading(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checked keyword arguments, which may be no others than those of reading."""
    if others := [name for name in settings if name not in names_in(Reading)]:
        raise TypeError(f"There is no argument {others[0]!r}.")
    return all_checked({name: value for name, value in settings.items() if value is not None})
