"""From a config file and flags to a checked `Config`."""

import difflib
import math
import operator
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from numbers import Integral, Real
from os import PathLike, fspath
from pathlib import Path
from typing import Any, get_args

from metalearn.errors import InputError
from metalearn.runs.config import Config
from metalearn.runs.methods import METHODS, find_method

FOLLOWS = {
    "train_ways": "ways",
    "train_shots": "shots",
    "train_queries": "queries",
    "encoder_seed": "seed",
    "test_inner_steps": "inner_steps",
}
"""Settings that take another's value unless they are given."""

_FIELDS = {field.name: field for field in fields(Config)}
_LIMITS = {
    "least": ("at least", operator.ge),
    "above": ("above", operator.gt),
    "most": ("at most", operator.le),
    "below": ("below", operator.lt),
}
_KINDS: dict[Any, tuple[str, Any]] = {
    bool: ("true or false", bool),
    int: ("a whole number", Integral),
    float: ("a number", Real),
    str: ("text", str),
}


def flag(name: str) -> str:
    """A setting's name as it is typed on the command line."""
    return "--" + name.replace("_", "-")


def read_config_file(path: str | PathLike[str]) -> dict[str, Any]:
    """The settings in a flat TOML file. Keys may be written with - or _."""
    try:
        entries = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read the config file {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from error
    settings = {key.strip().replace("-", "_"): value for key, value in entries.items()}
    if len(settings) < len(entries):
        raise InputError(f"{path} gives a setting twice, once with - and once with _. Keep one.")
    return settings


def resolve(
    chosen: Mapping[str, Any], earlier: Mapping[str, Any] | None = None, *, vectors: bool = False
) -> Config:
    """Checks the chosen settings and fills in the rest.

    `earlier` are those of a run to resume, and `vectors` says that the data holds no images.
    """
    if unknown := [name for name in chosen if name not in _FIELDS]:
        raise InputError(f"There is no setting {unknown[0]!r}. {_suggest(unknown[0], _FIELDS)}")
    chosen = {name: checked(name, value) for name, value in chosen.items()}
    name = chosen.get("method", Config.method)
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose from: {', '.join(METHODS)}.")

    method = find_method(name, chosen.get("objective"))
    values = asdict(Config(objective=method.objectives[0])) | method.defaults
    if chosen.get("trunk", "none" if vectors else None) == "none":
        values |= {"trunk": "none", "adapt_trunk": False, "pretrain_epochs": 0}
    if (values | chosen)["adapt_trunk"]:
        values |= method.trunk_defaults
    if "noise" in chosen or chosen.get("sgld"):
        values["target_bound"] = 0.0
    if earlier and earlier["method"] == name:
        values |= method.former_defaults.items() & earlier.items()
    values |= chosen
    followers = {follower: values[leader] for follower, leader in FOLLOWS.items()}
    followers["schedule_steps"] = earlier["schedule_steps"] if earlier else max(values["steps"], 1)
    values |= followers | chosen
    if method.noisy:
        values |= _noisy_task_counts(values, chosen, earlier) | chosen
    return Config(**values)


def _noisy_task_counts(
    values: Mapping[str, Any], chosen: Mapping[str, Any], earlier: Mapping[str, Any] | None
) -> dict[str, int]:
    """A bound's N may count only tasks that training visits."""
    if earlier:
        return {name: earlier.get(name, 0) for name in ("train_tasks", "target_tasks")}
    steps = values["schedule_steps"]
    tasks = chosen.get("train_tasks", steps * values["task_batch"])
    batch = max(min(values["task_batch"], tasks), 1)
    # An epoch drops its last partial batch, so only whole batches are sure to be visited.
    return {"train_tasks": tasks, "target_tasks": min(steps, tasks // batch) * batch}


def are_settings(saved: Mapping[str, Any]) -> bool:
    """Whether every entry is a setting with a value that it may have."""
    try:
        resolve(saved)
    except InputError:
        return False
    return saved.get("objective") in METHODS[saved.get("method", Config.method)].objectives


def checked(name: str, value: Any) -> Any:
    """One setting's value, if it has the right type and is in range."""
    field = _FIELDS[name]
    value = fspath(value) if isinstance(value, PathLike) else value
    value = value.strip() if isinstance(value, str) else value
    if choices := get_args(field.type):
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


def _suggest(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else "`metalearn run --help` lists them."
