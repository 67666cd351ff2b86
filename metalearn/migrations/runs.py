"""Reads the run folders of every released format."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from metalearn.records import read_record

RUN_FORMAT = 8
_RULES_OF_READING = {"parts": 3, "numbers": 6, "guesses": 8}
"""Each word of `Reading.legacy`, and the first format that was read without it."""

Json = dict[str, Any]


def read_run_file(path: Path) -> Json:
    """A run's record or its result. Those of format 1 have no digest."""
    content = read_record(path, newest=RUN_FORMAT, sealed_since=2)
    with suppress(KeyError, TypeError):  # The caller says what a damaged one lacks.
        data = content["data"]
        if content["format"] < 8 and not (data.get("tasks") or any(data["classes"].values())):
            data["digest"] = ""  # That of a user's own source was of its bytecode.
    return content


def upgraded_run_record(record: Json) -> Json:
    """A setting that is newer than the run had its default there, except for those of reading."""
    version = record.pop("format")
    rules = [rule for rule, until in _RULES_OF_READING.items() if version < until]
    record["settings"] = without_legacy_words(record["settings"], *rules)
    return record


def without_legacy_words(settings: Mapping[str, Any], *rules: str) -> Json:
    """The settings, with any older rules of reading under `legacy`, where these `rules` join them.

    Releases up to format 7 kept those rules as values of `parts` and `column_types`.
    """
    upgraded, found = dict(settings), set(rules)
    if settings.get("parts") == "legacy":
        upgraded["parts"] = "auto"
        found.add("parts")
    for name in ("column_types", "column-types"):
        if settings.get(name) == "legacy":
            upgraded[name] = ""
            found.add("numbers")
    if found:
        upgraded["legacy"] = " ".join(rule for rule in _RULES_OF_READING if rule in found)
    return upgraded


def resumed_settings(saved: Mapping[str, Any], chosen: Mapping[str, Any]) -> Json:
    """What a user has chosen, with those of a run's settings that were once the default."""
    one_device = {"devices": 1} if saved.get("devices") == 1 else {}  # More change the last bits.
    return {**one_device, **chosen, "legacy": saved.get("legacy", "")}
