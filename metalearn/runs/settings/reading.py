"""The way of reading files that some settings ask for."""

from collections.abc import Mapping
from typing import Any

from metalearn.data.reading import Reading
from metalearn.errors import InputError
from metalearn.runs.settings import schema
from metalearn.runs.settings.values import all_checked, flag

NAMES = schema.names_in(schema.Reading)
_COLUMNS = ("label_column", "target_column", "task_column", "ignore_columns")


def reading_of(settings: Mapping[str, Any], run: schema.Config | None = None) -> Reading:
    """Where the settings name no columns, those of a `run` are looked for."""
    given = {name: settings[name] for name in NAMES if name in settings}
    inherited = {name: getattr(run, name) for name in _COLUMNS if run and name not in given}
    if run and given.get("label_column" if run.target_column else "target_column"):
        wanted = "target_column" if run.target_column else "label_column"
        raise InputError(
            "The run was trained for another kind of column: a classifier reads labels, and a "
            f"regression targets. Give {flag(wanted)}."
        )
    return Reading(**given, **inherited, inherited=frozenset(inherited))


def only_reading(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Checked keyword arguments, which may be no others than those of reading."""
    if others := [name for name in settings if name not in NAMES]:
        raise TypeError(f"There is no argument {others[0]!r}.")
    return all_checked({name: value for name, value in settings.items() if value is not None})
