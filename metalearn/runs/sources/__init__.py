"""Where a run's tasks come from. Its data shapes the plan, and the plan then opens the source."""

from collections.abc import Mapping
from typing import Any

from metalearn.data import Dataset, Split
from metalearn.data.readers.options import Reading
from metalearn.runs.inputs import Inputs
from metalearn.runs.records import DataRecord
from metalearn.runs.settings import names_in, schema
from metalearn.runs.sources.collection import Collection
from metalearn.runs.sources.environments import Environments
from metalearn.runs.sources.episodes import Episodes
from metalearn.runs.sources.natural import Natural
from metalearn.runs.sources.source import Source

Data = Collection | Environments
"""What a run is given, as far as it is known before there is a plan."""


def find_data(data: Any, settings: Mapping[str, Any], saved: DataRecord | None = None) -> Data:
    """The data for an object of the user's or, if that is None, for what `--data` names.

    The split of a `saved` record stands in for `--split`, whose file may be gone.
    """
    if not (data is None or isinstance(data, Dataset)):
        return Environments(data)
    names = names_in(schema.Data) & settings.keys()
    options = schema.Data(**{name: settings[name] for name in names})
    split = Split(*(tuple(saved.members[part]) for part in Split._fields)) if saved else None
    return Collection(options.data if data is None else data, options, Reading.of(settings), split)


def open_source(data: Data, inputs: Inputs, *, is_noisy: bool = False) -> Source:
    """The source that gives the data as a plan's `inputs`, for a method that may be noisy."""
    if isinstance(data, Environments):
        return data
    if not data.has_natural_tasks:
        return Episodes(data, inputs)
    # A noisy method's bounds need a starting point that the training tasks had no part in.
    return Natural(data, inputs, encoder_part="val" if is_noisy else "train")
