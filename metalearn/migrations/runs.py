"""Reads the run folders of every released format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metalearn.data.readers.options import FORMAT_7
from metalearn.records import read_record

RUN_FORMAT = 8

Json = dict[str, Any]


def read_run_file(path: Path) -> Json:
    """A run's record or its result. Those of format 1 have no digest."""
    return read_record(path, newest=RUN_FORMAT, sealed_since=2)


def upgraded_run_record(record: Json) -> Json:
    """A setting that is newer than the run had its default there, except for those of reading."""
    if (version := record.pop("format")) < 3:
        record["settings"]["parts"] = "legacy"
    if version < 6:
        record["settings"]["column_types"] = "legacy"
    elif version < 8:
        record["settings"]["column_types"] = _as_format_7(record["settings"]["column_types"])
    return record


def _as_format_7(types: str) -> str:
    return types if types == "legacy" else f"{types},{FORMAT_7}".removeprefix(",")


def resumed_settings(saved: Mapping[str, Any], chosen: Mapping[str, Any]) -> Json:
    """What a user has chosen, over those of a run's settings that were once the default."""
    former: Json = {"parts": "legacy", "column_types": "legacy"}
    former["devices"] = 1  # More devices would change the last bits.
    settings = {name: x for name, x in former.items() if saved.get(name) == x} | dict(chosen)
    if saved.get("column_types") == _as_format_7(settings.get("column_types", "")):
        settings["column_types"] = saved["column_types"]
    return settings
