"""Reads a study, and lists the runs that it stands for."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import Any, NamedTuple, Self

from metalearn.errors import InputError
from metalearn.runs.own_code import describe
from metalearn.runs.settings import (
    ARGUMENTS,
    check_known,
    checked,
    read_config_file,
    read_toml,
    with_underscores,
)

Settings = dict[str, Any]

_MOST_RUNS = 10_000
_CHOOSE_THE_TASKS = ("data", "split", "folds", "evaluate_on", "ways", "shots", "queries")
REPEATS = ("seed", "fold")
"""Runs that differ only in these make one cell of the table."""


class Point(NamedTuple):
    """One run of a study.

    Attributes:
        name: What its row of the table is called.
        varied: Its values of the settings in the grid.
        settings: All that the study gives it.
        candidates: Further settings, of which the best on validation tasks is taken.
    """

    name: str
    varied: Settings
    settings: Settings
    candidates: list[Settings]

    @property
    def title(self) -> str:
        """The run in a few words."""
        rest = [f"{x} {_text(y)}" for x, y in self.varied.items() if x != "method"]
        return ", ".join(dict.fromkeys([*self.name.split(", "), *rest]))

    def folder_name(self, *more: Settings) -> str:
        """Other settings get another folder, so that a study can be edited and run again."""
        content = json.dumps(
            [self.settings, self.candidates, *more], sort_keys=True, default=_identity
        )
        words = re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")[:60] or "run"
        return f"{words}-{hashlib.sha256((self.title + content).encode()).hexdigest()[:8]}"


class Study(NamedTuple):
    """What a study file says.

    Attributes:
        points: The runs, row by row.
        against: The setting whose values are the columns of the table.
        slurm: The options of each job, for `submitit`.
    """

    points: list[Point]
    against: str | None
    slurm: Settings

    @classmethod
    def of(cls, source: str | os.PathLike[str] | Mapping[str, Any]) -> Self:
        """From a TOML file, or from what one would hold."""
        shared = dict(source if isinstance(source, Mapping) else read_toml(source, "study"))
        rows = _table(shared.pop("rows", {"": {}}), "rows")
        slurm, against = _table(shared.pop("slurm", {}), "slurm"), shared.pop("against", None)
        common = _section(shared, "The study")
        if against is None:
            swept = [x for x in common.grid if x not in {"method", *REPEATS}]
            against = swept[0] if swept else ""
        if not isinstance(against, str):
            raise InputError(f"against must be the name of a setting, not {against!r}.")
        if against := against.replace("-", "_"):
            check_known([against.partition(".")[0]])
        points: list[Point] = []
        for name, row in rows.items():
            own = _section(_table(row, f"rows.{name}"), f"The row {name!r}")
            for point in _points(name, own.over(common), against):
                points.append(point)
                if len(points) * max(len(point.candidates), 1) > _MOST_RUNS:
                    raise InputError(f"A study may have {_MOST_RUNS:,} runs. Split this one up.")
        if not points:
            raise InputError("The study's [rows] is empty. Give a row, or leave it out.")
        return cls(points, against or None, slurm)


def nested(settings: Settings) -> Settings:
    """The arguments of `run`: those of the method are put back into their one setting."""
    prefix = f"{ARGUMENTS}."
    arguments = {x.removeprefix(prefix): settings[x] for x in settings if x.startswith(prefix)}
    plain = {name: value for name, value in settings.items() if not name.startswith(prefix)}
    return plain | ({ARGUMENTS: arguments} if arguments else {})


class _Section(NamedTuple):
    """The top of a study, or one of its rows."""

    settings: Settings
    grid: dict[str, Sequence[Any]]
    tune: dict[str, Sequence[Any]]

    def over(self, other: "_Section") -> "_Section":
        """This section, with whatever the other fixes, sweeps or tunes that it doesn't name."""
        own = {name for part in self for name in part}
        kept = ({x: y for x, y in part.items() if x not in own} for part in other)
        return _Section(*(old | new for old, new in zip(kept, self, strict=True)))


def _section(entries: Settings, where: str) -> _Section:
    entries = dict(entries)
    grid, tune = (_flat(_table(entries.pop(x, {}), x), where) for x in ("grid", "tune"))
    settings = _flat(entries, where)
    for name, values in (grid | tune).items():
        if not (isinstance(values, list | tuple | range) and values):
            raise InputError(f"{where} must give {name} a list of values, not {values!r}.")
        if any(value in values[:place] for place, value in enumerate(values[:_MOST_RUNS])):
            raise InputError(f"{where} lists a value of {name} twice.")
    for name, value in settings.items():
        if isinstance(value, list) and "." not in name:
            raise InputError(f"{where} gives {name} a list. Put it under [grid] or [tune].")
    if twice := (settings.keys() & (grid | tune)) | (grid.keys() & tune):
        raise InputError(f"{where} gives {min(twice)} twice. Fix it, sweep it or tune it.")
    if unfair := tune.keys() & {*REPEATS, *_CHOOSE_THE_TASKS}:
        raise InputError(f"{min(unfair)} chooses the tasks, so it can't be tuned. Use [grid].")
    return _Section(settings, grid, tune)


def _table(value: Any, name: str) -> Settings:
    if not isinstance(value, Mapping):
        raise InputError(f"In a study, {name} must be a table, as in [{name}], and not {value!r}.")
    return dict(value)


def _flat(entries: Settings, where: str) -> Settings:
    """Each of a method's own arguments becomes a setting, so that it can be swept by itself."""
    flat = with_underscores(entries, where)
    if "out" in flat:
        raise InputError("A study's runs get their own folders. Leave out `out`, and give --out.")
    check_known(name for name in flat if name not in {"config", "reuse"})
    if isinstance(flat.get(ARGUMENTS), Mapping):
        flat |= {f"{ARGUMENTS}.{name}": value for name, value in flat.pop(ARGUMENTS).items()}
    return flat


def _points(row: str, section: _Section, against: str) -> Iterator[Point]:
    candidates = list(islice(_combinations(section.tune), _MOST_RUNS + 1)) if section.tune else []
    method = "tuned" if "method" in section.tune else section.settings.get("method", "lml")
    for labelled in _combinations({x: _labelled(y) for x, y in section.grid.items()}):
        settings = section.settings | (varied := {x: y for x, (y, _) in labelled.items()})
        named = {x: text for x, (_, text) in labelled.items() if x not in {against, *REPEATS}}
        words = [row, named.pop("method", "" if row else _text(varied.get("method", method)))]
        name = ", ".join([*filter(None, words), *(f"{x} {y}" for x, y in named.items())])
        given = (read_config_file(settings["config"]) if "config" in settings else {}) | settings
        folds = 0 if "fold" in given else checked("folds", given.get("folds", 0))
        for fold in ({"fold": x} for x in range(folds)) if folds else [{}]:
            yield Point(name, varied | fold, settings | fold, candidates)


def _combinations(axes: Mapping[str, Sequence[Any]]) -> Iterator[Settings]:
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def _labelled(values: Sequence[Any]) -> list[tuple[Any, str]]:
    """Each value with its words. Objects are numbered if some go by one name."""
    texts = list(map(_text, values := values[: _MOST_RUNS + 1]))
    if len(set(texts)) < len(texts):
        texts = [f"{text} {number}" for number, text in enumerate(texts, 1)]
    return list(zip(values, texts, strict=True))


def _identity(value: Any) -> object:
    return str(value) if isinstance(value, os.PathLike) else describe(value)


def _text(value: Any) -> str:
    """A user's object goes by its name."""
    if isinstance(value, str | int | float | list | dict | os.PathLike):
        return str(value)
    return str(getattr(value, "name", getattr(value, "__name__", type(value).__name__)))
