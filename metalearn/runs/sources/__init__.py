"""Where a run's tasks come from. A source shapes the plan, and is then prepared for it."""

from collections.abc import Mapping
from typing import Any

from metalearn.data import Dataset, Split
from metalearn.data.readers.loading import is_image_set, list_dataset
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.runs.records import DataRecord
from metalearn.runs.settings import Config
from metalearn.runs.sources.environments import Environments
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.sources.natural import Natural
from metalearn.runs.sources.source import Source, large_inputs_on_disk

__all__ = ["Environments", "Episodes", "Source", "find_source"]


def find_source(settings: Mapping[str, Any], saved: DataRecord | None = None) -> Source:
    """The source for the `data` among these settings: a name, or an object of the user's.

    The split of a `saved` record stands in for `--split`, whose file may be gone.
    """
    if not isinstance(data := settings.get("data", Config.data), str | Dataset):
        return Environments(data)
    split = Split(*(tuple(saved.members[part]) for part in Split._fields)) if saved else None
    reading = Reading.of(settings)
    # These are slow to list, and a mistake in the settings shouldn't wait for them.
    if isinstance(data, str) and is_image_set(data) and not reading.names_columns:
        return Episodes(settings, None, split)
    with large_inputs_on_disk():
        listed = list_dataset(data, reading, None)
    if listed.tasks is None and listed.targets is not None:
        raise InputError(
            "Regression has no classes to make tasks from. Name each row's task with --task-column."
        )
    return (Episodes if listed.tasks is None else Natural)(settings, listed, split)
