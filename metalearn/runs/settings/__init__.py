"""A run's settings: reads them, and checks each one's type and range."""

import difflib
import json
import re
import statistics
import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from metalearn.errors import InputError
from metalearn.runs.settings.schema import FIELDS, FOLLOWS, Config, names_in

__all__ = ["FIELDS", "FOLLOWS", "Config", "names_in"]

ARGUMENTS = "method_arguments"
"""The one setting that may be given as a table."""

_RANGE = "a range such as 5-20"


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
        nearest = difflib.get_close_matches(unknown[0], FIELDS, n=1)
        advice = (
            f"Did you mean {nearest[0]!r}?" if nearest else "`metalearn run --help` lists them."
        )
        raise InputError(f"There is no setting {unknown[0]!r}. {advice}")


def checked(name: str, value: Any) -> Any:
    """One setting's value, if it has the right type and is in range."""
    kind = FIELDS[name].type
    value = fspath(value) if isinstance(value, PathLike) else value
    value = value.item() if getattr(value, "shape", None) == () else value
    value = value.strip() if isinstance(value, str) else value
    value = _as_json_object(value) if name == ARGUMENTS else value
    if str in get_args(kind) and isinstance(value, str | list | tuple):
        return _checked_range(name, value)
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise InputError(f"{flag(name)} is not valid Unicode: {value!r}. Rename it.")
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise InputError(f"{flag(name)} must be {_in_words(kind)}, not {value!r}.") from None


def _in_words(kind: Any) -> str:
    if kind in (bool, str):
        return "true or false" if kind is bool else "text"
    if get_origin(kind) is Literal:
        return f"one of {', '.join(get_args(kind))}"
    if str in get_args(kind):
        return f"{_in_words(get_args(kind)[0])}, or {_RANGE}"
    return kind.__metadata__[0].description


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
        raise InputError(f"{flag(name)} must be a whole number, or {_RANGE}, not {value!r}.")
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
