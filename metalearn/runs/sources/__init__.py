"""Where a run's tasks come from."""

from collections.abc import Mapping
from typing import Any

from metalearn.data import Dataset, Split
from metalearn.runs.settings import names_in, schema
from metalearn.runs.sources.environments import Environments
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.sources.source import Source


def find_source(
    data: Any, settings: Mapping[str, Any], saved_classes: Mapping[str, Any] | None = None
) -> Source:
    """The source for an object of the user's or, if that is None, for what `--data` names.

    `saved_classes` are a record's, and stand in for `--split`, whose file may be gone.
    """
    options = schema.Data(
        **{name: settings[name] for name in names_in(schema.Data) & settings.keys()}
    )
    if data is None or isinstance(data, Dataset):
        split = saved_classes and Split(*(tuple(saved_classes[part]) for part in Split._fields))
        return Episodes(options.data if data is None else data, options, split or None)
    return Environments(data)
