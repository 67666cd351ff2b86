"""Finished runs side by side, with paired differences on the tasks that they share."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metalearn.errors import InputError
from metalearn.evaluation import mean_interval
from metalearn.runs.records import DataRecord
from metalearn.runs.reports.descriptions import describe_method, describe_tasks
from metalearn.runs.reports.grouping import Cell, Folds
from metalearn.runs.settings import flag

_TASK_SETTINGS = ("evaluate_on", "rotate_classes", "ways", "shots", "queries", "test_tasks", "seed")

Row = dict[str, Any]
Pairing = Literal["always", "where possible", "never"]


class Measure(NamedTuple):
    """An entry with `per_task` values, which `report` compares. A bound is rounded up."""

    label: str
    is_bound: bool = False
    is_share: bool = True

    def shown(self, value: float, sign: str = "", digits: int = 1) -> str:
        """A measured value: a share as a percentage, and any other to four figures."""
        return f"{value:{sign}.{digits}%}" if self.is_share else f"{value:{sign}.4g}"


MEASURES = {
    "accuracy": Measure("Accuracy"),
    "prior_accuracy": Measure("Accuracy of the prior alone"),
    "mse": Measure("Mean squared error", is_share=False),
    "prior_mse": Measure("Mean squared error of the prior alone", is_share=False),
    "holdout_certificate": Measure("Hold-out certificate", is_bound=True),
    "forecast": Measure("Forecast of a new task's error", is_bound=True),
    "certificate": Measure("PAC-Bayes certificate", is_bound=True),
}


def compare(
    cells: Sequence[Cell], pairing: Pairing, *, named: bool, against: str | None
) -> list[Row]:
    """A row for each measure of each seed's runs, and then of each cell that has several seeds.

    The baseline is the first row's cell with the same value of the setting `against`.
    """
    rivals = [{seed: _rival(cell, seed, cells, pairing) for seed in cell.seeds} for cell in cells]
    rows, across_seeds = [], []
    for measure in MEASURES:
        by_place: dict[int, Row] = {}
        for cell, rival_of in zip(cells, rivals, strict=True):
            about = {"name": cell.name} if named or against else {}
            about |= {"against": against, "value": cell.value} if against else {}
            own = {
                folds[0].place: _row(measure, folds, rival_of[seed]) | about
                for seed, folds in cell.seeds.items()
                if _has(folds, measure)
            }
            if len(own) == len(cell.seeds) > 1:
                across_seeds.append(_across_seeds(list(own.values())))
            by_place |= own
        rows += [by_place[place] for place in sorted(by_place)]
    return rows + across_seeds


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
        members = "tasks" if data.tasks else "classes"
        changes.append(f"their splits have other {scored} {members}, or another order of them")
    if not changes and result["first_task"] != other["first_task"]:
        changes.append("JAX drew other random numbers for them, as another generator does")
    return changes


def _rival(cell: Cell, seed: int, cells: Sequence[Cell], pairing: Pairing) -> Folds | None:
    """The baseline's runs with the same seed, which must have had the same tasks."""
    baseline = next((x for x in cells if (x.name, x.value) == (cells[0].name, cell.value)), cell)
    if pairing == "never" or baseline is cell:
        return None
    folds, rival = cell.seeds[seed], baseline.seeds.get(seed, next(iter(baseline.seeds.values())))
    pairs = zip(folds, rival, strict=False)
    changes = next(filter(None, (task_differences(x.result, y.result) for x, y in pairs)), [])
    if len(folds) != len(rival):
        changes = [f"they have {len(folds)} and {len(rival)} folds"]
    if changes and pairing == "always":
        raise InputError(
            f"{folds[0].folder.path} and {rival[0].folder.path} were scored on different tasks: "
            f"{'; '.join(changes)}. Score them on the same ones, or give --no-paired."
        )
    return None if changes else rival


def _has(folds: Folds, measure: str) -> bool:
    return all(measure in run.result for run in folds)


def _per_task(folds: Folds, measure: str) -> np.ndarray:
    return np.concatenate([run.result[measure]["per_task"] for run in folds])


def _row(measure: str, folds: Folds, rival: Folds | None) -> Row:
    first, values = folds[0], _per_task(folds, measure)
    entries = [run.result[measure] for run in folds]
    settings = {**first.settings, "test_tasks": sum(run.settings["test_tasks"] for run in folds)}
    row = {
        "run": str(first.folder.path),
        "method": describe_method(first.result),
        "tasks": describe_tasks({**first.result, "settings": settings}),
        "measure": measure,
        **mean_interval(values)._asdict(),
    }
    for key, join in {"delta": max, "vacuous_tasks": sum, "caveat": max}.items():
        if found := [entry[key] for entry in entries if key in entry]:
            row[key] = join(found)  # type: ignore[operator]
    if total := first.settings["folds"]:
        row["folds"] = f"{len(folds)} of {total}"
    if rival and _has(rival, measure):
        # Certificates at different δ, or with different caps, make different claims.
        claims = {(x.result[measure].get("delta"), x.settings["loss_cap"]) for x in folds + rival}
        if "delta" not in row or len(claims) == 1:
            row |= _difference(values - _per_task(rival, measure))
    return row


def _across_seeds(rows: Sequence[Row]) -> Row:
    """Marks the rows as members of a group, and gives the group's own."""
    name = f"{rows[0]['run']} and {len(rows) - 1} more"
    whole = {key: value for key, value in rows[0].items() if not key.startswith("difference")}
    whole |= {"run": name, "seeds": len(rows)}
    whole |= mean_interval([row["mean"] for row in rows])._asdict()
    if "vacuous_tasks" in whole:
        whole["vacuous_tasks"] = sum(row["vacuous_tasks"] for row in rows)
    if "folds" in whole:
        whole["folds"] = min((row["folds"] for row in rows), key=lambda x: int(x.split()[0]))
    if all("difference" in row for row in rows):
        whole |= _difference([row["difference"] for row in rows])
    for row in rows:
        row["group"] = name
    return whole


def _difference(values: ArrayLike) -> Row:
    mean, ci95 = mean_interval(values)
    return {"difference": mean, "difference_ci95": ci95}
