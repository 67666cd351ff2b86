"""Reads new labelled examples as a finished run read its own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from metalearn.data import Dataset
from metalearn.data.forms import read_labelled
from metalearn.data.names import Coded
from metalearn.data.sources import Location, list_dataset
from metalearn.data.words import listed
from metalearn.errors import InputError
from metalearn.runs.settings.reading import reading_of
from metalearn.runs.sources import parts_of
from metalearn.runs.stages.plan import Plan

KNOWN_SHARE = 0.5
"""A table's rows repeat by chance. A task is one that the run saw, if it saw more of its rows."""


def known_names(dataset: Dataset, saved: Mapping[str, Any], parts: Iterable[str]) -> list[str]:
    """Its natural tasks, or else its classes, whose names are in these parts of a run's data.

    Classes that are only numbered tell nothing, as nearly all data sets count from the start.
    """
    known = {name for part in parts for name in parts_of(saved)[part]}
    if "tasks" in saved:
        return [name for name in dataset.task_names if name in known]
    return [name for name in dataset.class_names if name in known and not name.isdecimal()]


def read_for(
    plan: Plan, saved: Mapping[str, Any], data: Location | Dataset, settings: Mapping[str, Any]
) -> Dataset:
    """The examples in the run's form or, if it has a backbone, ready for that.

    Args:
        plan: The run's.
        saved: Its record's description of its own data.
        data: The new examples.
        settings: Any of reading. Columns that they don't name are looked for under the run's names.
    """
    reading = reading_of(settings, plan.config)
    if plan.backbone:
        dataset = list_dataset(data, reading, (plan.backbone.image_size,) * 2)
    else:
        dataset = read_labelled(data, saved["inputs"], reading)
    if (dataset.targets is None) == bool(plan.config.target_column):
        needed = "a number to predict" if plan.config.target_column else "a class"
        raise InputError(f"The run needs {needed} for each example of {dataset.name}.")
    if "labels" not in saved or dataset.targets is not None:
        return dataset
    if unknown := [name for name in dataset.class_names if name not in saved["labels"]]:
        raise InputError(
            f"{dataset.name} has the label {unknown[0]!r}, and the run's tasks all have these: "
            f"{listed(saved['labels'])}. Rename or remove it."
        )
    labels, names = Coded(dataset.labels, dataset.class_names).renamed(saved["labels"])
    return replace(dataset, labels=labels, class_names=names)
