"""Where a run's tasks come from."""

from collections.abc import Mapping
from typing import Any

from metalearn.data import Dataset, Split
from metalearn.errors import InputError
from metalearn.runs.settings import names_in, schema
from metalearn.runs.settings.reading import reading_of
from metalearn.runs.sources.collection import Collection
from metalearn.runs.sources.environments import Environments
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.sources.natural import Natural
from metalearn.runs.sources.source import Source


def find_source(
    data: Any, settings: Mapping[str, Any], saved: Mapping[str, Any] | None = None
) -> Source:
    """The source for an object of the user's or, if that is None, for what `--data` names.

    The split of a record's `saved` description stands in for `--split`, whose file may be gone.
    """
    if not (data is None or isinstance(data, Dataset)):
        return Environments(data)
    options = schema.Data(
        **{name: settings[name] for name in names_in(schema.Data) & settings.keys()}
    )
    split = Split(*(tuple(parts_of(saved)[part]) for part in Split._fields)) if saved else None
    reading = reading_of(settings)
    collection = Collection(options.data if data is None else data, options, reading, split)
    if collection.shows_images and not (reading.task_column or reading.target_column):
        return Episodes(collection)
    if collection.listed.tasks is not None:
        return Natural(collection)
    if collection.listed.targets is not None:
        raise InputError(
            "Regression has no classes to make tasks from. Name each row's task with --task-column."
        )
    return Episodes(collection)


def parts_of(description: Mapping[str, Any]) -> Mapping[str, list[str]]:
    """The natural tasks, or else the classes, of each part of some recorded data."""
    return description.get("tasks", description["classes"])


def members_called(description: Mapping[str, Any]) -> str:
    """The word for what `parts_of` lists."""
    return "tasks" if "tasks" in description else "classes"
