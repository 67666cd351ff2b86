"""Finished runs side by side, with paired differences on the tasks that they share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from metalearn.errors import InputError
from metalearn.evaluation import mean_interval
from metalearn.runs.config import Config
from metalearn.runs.folder import RunFolder
from metalearn.runs.settings import flag
from metalearn.runs.summary import describe_method, describe_tasks

MEASURES = {
    "accuracy": "Accuracy",
    "prior_accuracy": "Accuracy of the prior alone",
    "certificate": "Certificate on a task's error",
}
_TASK_SETTINGS = ("evaluate_on", "rotate_classes", "ways", "shots", "queries", "test_tasks", "seed")

Row = dict[str, Any]


def compare(runs: Sequence[str | PathLike[str]], *, paired: bool = True) -> list[Row]:
    """One row for each run and each measure that it has. The first run is the baseline."""
    if isinstance(runs, str | PathLike) or not runs:
        raise InputError("A report needs a list of one run folder or more.")
    folders = [RunFolder(run) for run in runs]
    results = [folder.result() for folder in folders]
    for result in results:  # A setting that is newer than a run had its default there.
        result["settings"] = asdict(Config()) | result["settings"]
    for folder, result in zip(folders, results, strict=True):
        if paired and (changes := task_differences(result, results[0])):
            raise InputError(
                f"{folder.path} and {folders[0].path} were scored on different tasks: "
                f"{'; '.join(changes)}. Score them on the same ones, or give --no-paired."
            )
    return [
        _row(str(folder.path), measure, result, results[0] if paired and number else {})
        for measure in MEASURES
        for number, (folder, result) in enumerate(zip(folders, results, strict=True))
        if measure in result
    ]


def task_differences(result: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """In words, why two results are not about the same tasks."""
    shapes = [each["data"]["inputs"]["shape"] for each in (result, other)]
    if shapes[0] != shapes[1]:
        return [f"their inputs have shapes {shapes[0]} and {shapes[1]}"]
    if result["data"]["digest"] != other["data"]["digest"]:
        return [f"the data differ ({result['data']['name']} and {other['data']['name']})"]
    ours, theirs = result["settings"], other["settings"]
    changes = [
        f"{flag(name)} is {json.dumps(ours[name])} and {json.dumps(theirs[name])}"
        for name in _TASK_SETTINGS
        if ours[name] != theirs[name]
    ]
    scored = ours["evaluate_on"]
    if result["data"]["classes"][scored] != other["data"]["classes"][scored]:
        changes.append(f"their splits have other {scored} classes, or another order of them")
    if not changes and result["first_task"] != other["first_task"]:
        changes.append("JAX drew other random numbers for them, as another generator does")
    return changes


def _row(name: str, measure: str, result: Mapping[str, Any], baseline: Mapping[str, Any]) -> Row:
    entry, rival = result[measure], baseline.get(measure)
    row = {
        "run": name,
        "method": describe_method(result),
        "tasks": describe_tasks(result),
        "measure": measure,
        **mean_interval(entry["per_task"])._asdict(),
        **{key: entry[key] for key in ("delta", "vacuous_tasks", "caveat") if key in entry},
    }
    # Certificates at different δ make different claims.
    if rival and rival.get("delta") == entry.get("delta"):
        difference = mean_interval(np.subtract(entry["per_task"], rival["per_task"]))
        row |= {"difference": difference.mean, "difference_ci95": difference.ci95}
    return row
