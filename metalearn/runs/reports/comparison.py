"""Finished runs side by side, with paired differences on the tasks that they share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metalearn.errors import InputError
from metalearn.evaluation import mean_interval
from metalearn.runs.descriptions import describe_method, describe_tasks
from metalearn.runs.evaluators import EVALUATORS
from metalearn.runs.evaluators.evaluator import Measure, Result
from metalearn.runs.records import DataRecord
from metalearn.runs.settings import Config, flag
from metalearn.runs.store.folder import RunFolder

_TASK_SETTINGS = ("evaluate_on", "rotate_classes", "ways", "shots", "queries", "test_tasks", "seed")

Row = dict[str, Any]


class _Run(NamedTuple):
    name: str
    result: Result

    @property
    def seed(self) -> int:
        return self.result["settings"]["seed"]


def measures() -> dict[str, Measure]:
    """What runs are compared by."""
    return {name: each for evaluator in EVALUATORS for name, each in evaluator.measures.items()}


def compare(runs: Sequence[str | PathLike[str]], *, paired: bool = True) -> list[Row]:
    """A row for each measure of each run, and then of each group that differs only in its seeds.

    The first run and its group are the baseline.
    """
    if isinstance(runs, str | PathLike) or not runs:
        raise InputError("A report needs a list of one run folder or more.")
    finished = [_finished(RunFolder(run)) for run in runs]
    groups = _by_seed(finished)
    rivals = {number: _rival(run, groups[0]) for number, run in enumerate(finished) if paired}
    rows = {
        (measure, number): _row(measure, run, None if number in groups[0] else rivals.get(number))
        for measure in measures()
        for number, run in enumerate(finished)
        if measure in run.result
    }
    across_seeds = [
        _across_seeds([rows[measure, number] for number in group])
        for measure in measures()
        for group in groups
        if len(group) > 1 and all((measure, number) in rows for number in group)
    ]
    return [*rows.values(), *across_seeds]


def task_differences(result: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """In words, why two results are not about the same tasks."""
    data, other_data = (DataRecord.from_json(each["data"]) for each in (result, other))
    if data.inputs.shape != other_data.inputs.shape:
        shapes = list(data.inputs.shape), list(other_data.inputs.shape)
        return ["their inputs have shapes {} and {}".format(*shapes)]
    if data.digest != other_data.digest:
        return [f"the data differ ({data.name} and {other_data.name})"]
    ours, theirs = result["settings"], other["settings"]
    changes = [
        f"{flag(name)} is {json.dumps(ours[name])} and {json.dumps(theirs[name])}"
        for name in _TASK_SETTINGS
        if ours[name] != theirs[name]
    ]
    scored = ours["evaluate_on"]
    if data.members[scored] != other_data.members[scored]:
        members = data.members_called
        changes.append(f"their splits have other {scored} {members}, or another order of them")
    if not changes and result["first_task"] != other["first_task"]:
        changes.append("JAX drew other random numbers for them, as another generator does")
    return changes


def _finished(folder: RunFolder) -> _Run:
    result = folder.result()
    # A setting that is newer than a run had its default there.
    return _Run(str(folder.path), result | {"settings": asdict(Config()) | result["settings"]})


def _by_seed(runs: Sequence[_Run]) -> list[dict[int, _Run]]:
    """Groups of runs, by their place in the list. Those of a group differ in their seed alone."""

    def all_but_seed(run: _Run) -> Any:
        result, origin = run.result, run.result.get("trained_on", {}).get("name")
        settings = result["settings"] | {"seed": None, "encoder_seed": None}
        return settings, result["data"], result.get("own"), result.get("backbone"), origin

    groups: list[dict[int, _Run]] = []
    for number, run in enumerate(runs):
        for group in groups:
            if all(
                all_but_seed(x) == all_but_seed(run) and x.seed != run.seed for x in group.values()
            ):
                group[number] = run
                break
        else:
            groups.append({number: run})
    return groups


def _rival(run: _Run, baseline: Mapping[int, _Run]) -> _Run:
    """The baseline's run with the same seed, which must have had the same tasks."""
    rival = next((each for each in baseline.values() if each.seed == run.seed), baseline[0])
    if changes := task_differences(run.result, rival.result):
        raise InputError(
            f"{run.name} and {rival.name} were scored on different tasks: "
            f"{'; '.join(changes)}. Score them on the same ones, or give --no-paired."
        )
    return rival


def _row(measure: str, run: _Run, baseline: _Run | None) -> Row:
    entry, rival = run.result[measure], baseline and baseline.result.get(measure)
    row = {
        "run": run.name,
        "method": describe_method(run.result),
        "tasks": describe_tasks(run.result),
        "measure": measure,
        **mean_interval(entry["per_task"])._asdict(),
        **{key: entry[key] for key in ("delta", "vacuous_tasks", "caveat") if key in entry},
    }
    # Certificates at different δ, or with different caps, make different claims.
    caps = {x.result["settings"]["loss_cap"] for x in (run, baseline) if x and "delta" in entry}
    if rival and rival.get("delta") == entry.get("delta") and len(caps) < 2:
        row |= _difference(np.subtract(entry["per_task"], rival["per_task"]))
    return row


def _across_seeds(rows: Sequence[Row]) -> Row:
    """Marks the rows as members of a group, and gives the group's own."""
    name = f"{rows[0]['run']} and {len(rows) - 1} more"
    whole = {key: value for key, value in rows[0].items() if not key.startswith("difference")}
    whole |= {"run": name, "seeds": len(rows)}
    whole |= mean_interval([row["mean"] for row in rows])._asdict()
    if "vacuous_tasks" in whole:
        whole["vacuous_tasks"] = sum(row["vacuous_tasks"] for row in rows)
    if all("difference" in row for row in rows):
        whole |= _difference([row["difference"] for row in rows])
    for row in rows:
        row["group"] = name
    return whole


def _difference(values: ArrayLike) -> Row:
    mean, ci95 = mean_interval(values)
    return {"difference": mean, "difference_ci95": ci95}
