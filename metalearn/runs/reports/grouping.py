"""Sorts finished runs into the cells of a table: a row, a swept value, and then seeds and folds."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from typing import Any, NamedTuple

from metalearn.errors import InputError
from metalearn.runs.evaluators.evaluation import Result
from metalearn.runs.folder import RunFolder
from metalearn.runs.own_code import without_programs
from metalearn.runs.recipe import LOCAL_SETTINGS
from metalearn.runs.reports.descriptions import describe_method
from metalearn.runs.settings import ARGUMENTS, FOLLOWS, Config, check_known, flag

_SET_BY_THE_FOLD = ("fold", "train_tasks", "test_tasks", "train_shots", "target_tasks")


class Finished(NamedTuple):
    """A run, and its place in the list that was given."""

    place: int
    folder: RunFolder
    result: Result

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.result["settings"]


Folds = list[Finished]
"""The runs of one seed, by their fold. Without cross-validation there is one."""


class Cell(NamedTuple):
    """Runs that differ only in their seed and their fold.

    Attributes:
        name: What its row is called.
        value: That of the swept setting, if there is one.
        seeds: The runs of each seed.
    """

    name: str
    value: Any
    seeds: dict[int, Folds]


def cells_of(
    runs: Sequence[str | PathLike[str]], names: Sequence[str] | None, against: str | None
) -> list[Cell]:
    """The cells, in the order of their first runs."""
    if isinstance(runs, str | PathLike) or not runs:
        raise InputError("A report needs a list of one run folder or more.")
    if against:
        check_known([against.partition(".")[0]])
    finished = [_finished(place, RunFolder(run), against) for place, run in enumerate(runs)]
    if names is not None and len(names) == len(finished):
        by_name = defaultdict(list)
        for name, run in zip(names, finished, strict=True):
            by_name[name].append(run)
        names, rows = list(by_name), list(by_name.values())
    else:
        rows = _unnamed_rows(finished, against)
        names = _usual_names(rows) if names is None else names
    if len(names) != len(rows):
        raise InputError(
            f"Give a name for each of the {len(rows)} rows, or for each of the {len(finished)} "
            f"runs, and not {len(names)}."
        )
    cells: dict[tuple[int, str], Cell] = {}
    members = ((number, run) for number, row in enumerate(rows) for run in row)
    for number, run in sorted(members, key=lambda member: member[1].place):
        value = value_of(run.settings, against)
        _add(cells.setdefault((number, repr(value)), Cell(names[number], value, {})), run)
    return list(cells.values())


def value_of(settings: Mapping[str, Any], name: str | None) -> Any:
    """A setting, or one of a method's arguments, as in `method_arguments.strength`."""
    setting, _, argument = (name or "").partition(".")
    if setting == ARGUMENTS and argument:
        return json.loads(settings[setting] or "{}").get(argument)
    return settings.get(setting)


def _finished(place: int, folder: RunFolder, against: str | None) -> Finished:
    result = folder.result()
    # A setting that is newer than a run had its default there.
    settings = asdict(Config()) | result["settings"]
    if against in LOCAL_SETTINGS:  # A result leaves these out.
        settings[against] = folder.required_record().settings.get(against, settings[against])
    return Finished(place, folder, result | {"settings": settings})


def _add(cell: Cell, run: Finished) -> None:
    folds = cell.seeds.setdefault(run.settings["seed"], [])
    for other in folds:
        if other.settings["fold"] == run.settings["fold"] or _deal(other) != _deal(run):
            raise InputError(
                f"{other.folder.path} and {run.folder.path} are both called {cell.name!r}, and are "
                f"not two seeds or two folds. Name them apart, or give {flag('against')}."
            )
    folds.append(run)
    folds.sort(key=lambda each: each.settings["fold"])


def _deal(run: Finished) -> tuple[int, str]:
    return run.settings["folds"], run.result["data"]["digest"]


def _unnamed_rows(runs: Sequence[Finished], against: str | None) -> list[list[Finished]]:
    def position(run: Finished) -> tuple[Any, ...]:
        return value_of(run.settings, against), run.settings["seed"], run.settings["fold"]

    def may_join(run: Finished, other: Finished) -> bool:
        (value, seed, fold), (other_value, other_seed, other_fold) = position(run), position(other)
        agrees = all(run.settings[x] == other.settings[x] for x in _SET_BY_THE_FOLD)
        agrees &= run.result.get("own") == other.result.get("own")  # That has their programs.
        return (value, fold) != (other_value, other_fold) or (seed != other_seed and agrees)

    rows: list[tuple[Any, list[Finished]]] = []
    for run in runs:
        shared = _shared_in_a_row(run.result, against)
        for other, row in rows:
            if other == shared and all(may_join(run, each) for each in row):
                row.append(run)
                break
        else:
            rows.append((shared, [run]))
    return [row for _, row in rows]


def _shared_in_a_row(result: Result, against: str | None) -> Any:
    settings, own = dict(result["settings"]), result.get("own", {})
    swept = (against or "").partition(".")[0]
    varying = {"seed", swept, *(_SET_BY_THE_FOLD if settings["folds"] else ())}
    varying |= {name for name, leader in FOLLOWS.items() if leader in varying}
    varying |= {"schedule_steps"} if swept == "steps" else set()
    others = json.loads(settings[ARGUMENTS] or "{}")
    others.pop((against or "").partition(".")[2], None)
    # `Viewing.is_complete` only tells when a run was made. The digest tells of other features.
    if backbone := result.get("backbone"):
        backbone = backbone | {"viewing": backbone.get("viewing", [])[:2]}
    behind = {
        "data": result["data"]["digest"] if swept or settings["folds"] else result["data"],
        "trunk": (without_programs(own.get("trunk", {})), backbone),
        ARGUMENTS: without_programs(own.get("method", {})),
    }
    return (
        {
            name: (value, behind.get(name))
            for name, value in settings.items()
            if name not in varying
        },
        others if against != ARGUMENTS else None,
        result.get("trained_on", {}).get("name"),
    )


def _usual_names(rows: Sequence[Sequence[Finished]]) -> list[str]:
    """The methods, or else the first folders, if two rows have one method."""
    methods = [describe_method(row[0].result) for row in rows]
    return methods if len({*methods}) == len(rows) else [str(x[0].folder.path) for x in rows]
